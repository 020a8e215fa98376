package modelcall

import (
	"slices"
	"strings"

	"qubicle/internal/pattern"

	"github.com/go-json-experiment/json/jsontext"
)

// Tool is something that a request asks the provider itself to do.
type Tool struct {
	UntrustedName string
	// Search is set for a web search, which takes a query and no address.
	Search bool
}

// Request is what the gateway needs to know of a request.
type Request struct {
	UntrustedModel string
	// Tools has a few of the tools that are asked for, and always one that is no search if there is such a one.
	Tools []Tool
	// MaxOutput is the most tokens that the reply may have, or 0 if the request sets no limit.
	MaxOutput int64
	// Choices is how many replies are asked for.
	Choices int64
}

const maxTools = 8

// dialect has what differs between the formats. Its keys are folded.
type dialect struct {
	// clientTools run in the agent, and searchTools send only a query. A type may have a date or a
	// variant after an underscore. Every other type of tool is taken for one that can reach any address.
	clientTools, searchTools []string
	// freeForm keys hold the agent's own data, such as a tool's schema or arguments.
	freeForm []string
	// toolKeys ask for a tool by being at the top of a request.
	toolKeys map[string]Tool
	// limits and choices are the paths, joined by dots, of the output limit and the number of replies.
	limits, choices []string
}

var dialects = map[Format]dialect{
	Anthropic: {
		clientTools: []string{"custom", "bash", "text_editor", "computer", "memory", "tool_search_tool"},
		searchTools: []string{"web_search"},
		freeForm:    []string{"inputschema", "inputexamples", "input", "schema"},
		toolKeys:    map[string]Tool{"mcpservers": {"mcp_servers", false}, "container": {"container", false}},
		limits:      []string{"maxtokens"},
	},
	OpenAI: {
		clientTools: []string{"function", "custom", "namespace", "local_shell", "apply_patch", "computer", "tool_search"},
		searchTools: []string{"web_search"},
		freeForm:    []string{"parameters", "schema", "outputschema", "metadata", "clientmetadata"},
		toolKeys: map[string]Tool{
			"websearchoptions": {"web_search_options", true}, "prompt": {"a stored prompt", false},
			"plugins": {"plugins", false}, "datasources": {"data_sources", false},
		},
		limits:  []string{"maxtokens", "maxcompletiontokens", "maxoutputtokens"},
		choices: []string{"n"},
	},
	Gemini: {
		clientTools: []string{"functiondeclarations", "computeruse"},
		searchTools: []string{"googlesearch", "googlesearchretrieval"},
		freeForm:    []string{"functiondeclarations", "args", "response", "responseschema", "responsejsonschema"},
		toolKeys:    map[string]Tool{"cachedcontent": {"cached content", false}},
		limits:      []string{"generationconfig.maxoutputtokens"},
		choices:     []string{"generationconfig.candidatecount"},
	},
}

// addressKeys hold an address from which the provider fetches a file.
var addressKeys = []path{{"source", "url"}, {"imageurl"}, {"imageurl", "url"}, {"fileurl"}, {"videourl", "url"}, {"audiourl", "url"}, {"fileuri"}, {"serverurl"}}

// Inspect reads the body of a request. It looks at every spelling of a key, so one that a
// provider would ignore can only make a request look worse than it is.
func Inspect(format Format, untrustedBody []byte) (Request, error) {
	i := inspector{Request: Request{Choices: 1}, format: format, dialect: dialects[format]}
	err := walk(untrustedBody, i.visit)
	if i.unlimited {
		i.MaxOutput = 0
	}
	return i.Request, err
}

type inspector struct {
	Request
	format Format
	dialect
	// unlimited is set if a provider might ignore the output limit that was found.
	unlimited bool
}

func (i *inspector) visit(at path, kind jsontext.Kind, untrustedText string) (descend bool) {
	if len(at) == 0 {
		return true
	}
	key, isScalar := at[len(at)-1], kind != '{' && kind != '['
	switch {
	case i.format == Gemini && at.endsIn("tools", key):
		i.addTool(key)
	case at.endsIn("tools", "type") && isScalar:
		i.addTool(untrustedText)
	case isScalar && slices.ContainsFunc(addressKeys, func(keys path) bool { return at.endsIn(keys...) }):
		if !strings.HasPrefix(untrustedText, "data:") {
			i.add(Tool{UntrustedName: "a file by its URL"})
		}
	case at.is("model"):
		i.UntrustedModel = untrustedText
		if name := strings.ToLower(untrustedText); strings.Contains(name, "-search") || strings.HasSuffix(name, ":online") {
			i.add(Tool{"a model that searches", true})
		}
	case len(at) <= 2 && slices.Contains(i.limits, strings.Join(at, ".")):
		i.MaxOutput, i.unlimited = max(i.MaxOutput, number(untrustedText)), i.unlimited || number(untrustedText) == 0
	case len(at) <= 2 && slices.Contains(i.choices, strings.Join(at, ".")):
		i.Choices = max(i.Choices, number(untrustedText))
	}
	if tool, asks := i.toolKeys[at[0]]; asks && kind != '[' { // an empty list asks for nothing
		i.add(tool)
	}
	return len(at) == 1 || !slices.Contains(i.freeForm, key)
}

func (i *inspector) addTool(untrustedType string) {
	among := func(known []string) bool {
		return slices.ContainsFunc(known, func(name string) bool {
			variant, found := strings.CutPrefix(untrustedType, name)
			return found && toolVariant().MatchString(variant)
		})
	}
	if !among(i.clientTools) {
		i.add(Tool{untrustedType, among(i.searchTools)})
	}
}

var toolVariant = pattern.Lazy(`^(_use|_preview|_regex|_bm25|_[0-9]+)*$`)

func (i *inspector) add(tool Tool) {
	alike := 0
	for _, other := range i.Tools {
		if other.Search == tool.Search {
			alike++
		}
	}
	if alike < maxTools && !slices.Contains(i.Tools, tool) {
		i.Tools = append(i.Tools, tool)
	}
}
