package policy

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"qubicle/internal/syntax"
)

// Action is what a rule does with a call.
type Action string

// The actions.
const (
	Allow Action = "allow"
	Ask   Action = "ask"
	Deny  Action = "deny"
)

var parameters = map[Action][]string{
	Allow: {"target", "user", "notify", "autostart"},
	Ask:   {"target", "default_target", "user", "notify", "autostart"},
	Deny:  {"notify"},
}

// Position is a line of a policy file. Line is 0 for the file as a whole.
type Position struct {
	File string `json:"file"`
	Line int    `json:"line"`
}

func (p Position) String() string {
	if p.Line == 0 {
		return p.File
	}
	return fmt.Sprintf("%s:%d", p.File, p.Line)
}

// Rule is one line of policy.
type Rule struct {
	Position
	Text string // the five fields and the parameters, one space apart

	Service  string // or Any
	Argument string // with its leading +, or Any
	Source   Token
	Target   Token
	Action   Action

	Redirect      Token // target=
	DefaultTarget Token
	User          string
	Notify        bool
	Autostart     bool
}

func parseRule(at Position, fields []string) (*Rule, error) {
	if len(fields) < 5 {
		return nil, errors.New("too few fields: a rule is SERVICE ARGUMENT SOURCE TARGET ACTION")
	}
	r := &Rule{
		Position: at, Text: strings.Join(fields, " "),
		Service: fields[0], Argument: fields[1], Source: Token(fields[2]), Target: Token(fields[3]), Action: Action(fields[4]),
		Notify: Action(fields[4]) == Deny, Autostart: true,
	}
	if err := checkService(r.Service, r.Argument); err != nil {
		return nil, err
	}
	switch {
	case !r.Source.is(sourceKinds...):
		return nil, fmt.Errorf("%q cannot be a source: use a name, *, @anyvm, @adminvm, @tag:TAG or @type:TYPE", r.Source)
	case !r.Target.is(targetKinds...):
		return nil, fmt.Errorf("%q cannot be a target: use what a source may be, @default, @dispvm, @dispvm:NAME or @dispvm:@tag:TAG", r.Target)
	case parameters[r.Action] == nil:
		return nil, fmt.Errorf("%q is no action: use allow, ask or deny", r.Action)
	}
	seen := map[string]bool{}
	for _, parameter := range fields[5:] {
		key, value, found := strings.Cut(parameter, "=")
		switch {
		case strings.HasPrefix(key, "#"):
			return nil, errors.New("a comment needs a line of its own")
		case !found || !slices.Contains(parameters[r.Action], key):
			return nil, fmt.Errorf("%s does not take %q, only %s=", r.Action, parameter, strings.Join(parameters[r.Action], "=, "))
		case seen[key]:
			return nil, fmt.Errorf("%s= is given twice", key)
		}
		seen[key] = true
		if err := r.set(key, value); err != nil {
			return nil, err
		}
	}
	if r.Action == Allow && r.Target == defaultVM && r.Redirect == "" {
		return nil, errors.New("allow needs target= when the target is @default")
	}
	return r, nil
}

func (r *Rule) set(key, value string) error {
	switches := map[string]*bool{"notify": &r.Notify, "autostart": &r.Autostart}
	targets := map[string]*Token{"target": &r.Redirect, "default_target": &r.DefaultTarget}
	switch {
	case key == "user":
		r.User = value
	case switches[key] != nil:
		if value != "yes" && value != "no" {
			return fmt.Errorf("%s= takes yes or no, not %q", key, value)
		}
		*switches[key] = value == "yes"
	case Token(value).is(redirectKinds...):
		*targets[key] = Token(value)
	default:
		return fmt.Errorf("%s= takes a name, @adminvm, @dispvm or @dispvm:NAME, not %q", key, value)
	}
	return nil
}

const (
	fileAlphabet    = syntax.Lower + syntax.Digits + "_.-"
	serviceAlphabet = fileAlphabet + syntax.Upper
	callAlphabet    = serviceAlphabet + "+"
)

func checkService(service, argument string) error {
	switch {
	case service != Any && !serviceAlphabet.Matches(service):
		return fmt.Errorf("service %q must be * or hold only letters, digits and _.-", service)
	case argument == Any:
		return nil
	case !strings.HasPrefix(argument, "+") || !callAlphabet.Matches(argument):
		return fmt.Errorf("argument %q must be *, or a + and then only letters, digits and _.-+", argument)
	case service == Any:
		return errors.New("the service * takes only the argument *")
	}
	return nil
}
