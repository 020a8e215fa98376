package devfiles

import (
	"cmp"
	"path"
	"slices"
	"strings"

	"github.com/compose-spec/compose-go/v2/types"
	"github.com/moby/buildkit/frontend/dockerfile/parser"

	"qubicle/vm-side/devcontainer"
)

// maxParsed bounds the time that a hostile Dockerfile can take. A larger one gets its whole context.
const maxParsed = 64 << 10

// inputsOf returns patterns for the files of the context that a Dockerfile copies or mounts. A
// build sees no others, so a mistake here can make it fail or run again, but never leave it stale.
func inputsOf(dockerfile, context string) []string {
	if len(dockerfile) > maxParsed {
		return []string{context}
	}
	parsed, err := parser.Parse(strings.NewReader(dockerfile))
	if err != nil { // Podman will say what is wrong, if it agrees
		return []string{context}
	}
	inputs := []string{path.Join(context, ".dockerignore"), path.Join(context, ".containerignore")}
	for _, instruction := range parsed.AST.Children {
		for _, source := range sourcesOf(instruction) {
			if strings.ContainsAny(source, `$"'\`) || len(inputs) == devcontainer.MaxInputs || len(source) > devcontainer.MaxPattern/2 {
				return []string{context}
			}
			inputs = append(inputs, path.Join(context, path.Clean("/"+source)))
		}
	}
	return inputs
}

func sourcesOf(instruction *parser.Node) (sources []string) {
	switch strings.ToUpper(instruction.Value) {
	case "COPY", "ADD":
		if slices.ContainsFunc(instruction.Flags, func(flag string) bool { return strings.HasPrefix(flag, "--from=") }) {
			return nil
		}
		for word := instruction.Next; word != nil && word.Next != nil; word = word.Next { // the last is the target
			if !strings.Contains(word.Value, "://") && parser.MustParseHeredoc(word.Value) == nil {
				sources = append(sources, word.Value)
			}
		}
	case "RUN":
		for _, flag := range instruction.Flags {
			options, isMount := strings.CutPrefix(flag, "--mount=")
			mount := types.NewMapping(strings.Split(options, ","))
			if isMount && mount["from"] == "" && cmp.Or(mount["type"], "bind") == "bind" {
				sources = append(sources, cmp.Or(mount["source"], mount["src"], "."))
			}
		}
	}
	return sources
}
