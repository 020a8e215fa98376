package ask

import (
	"context"
	"errors"
	"fmt"

	"qubicle/dom0/prompt"
	"qubicle/internal/failure"
	"qubicle/internal/untrusted"
)

// Address is a request to send model calls, with the key in one variable, to the URL in another.
type Address struct{ KeyVariable, URLVariable, URL string }

// Ask shows the request, and returns nil if the user allows it.
func (q Address) Ask(ctx context.Context, person Person) error {
	body := fmt.Sprintf("It will get your key and your code. A project's .env or .envrc may have set it.\n"+
		"If you allow it once, you are not asked about it again.\n  key: %s\n  %s: %s", q.KeyVariable, q.URLVariable, untrusted.Name(q.URL))
	if len(body) > maxCommandLine {
		return errors.New("the address is too long to show in full")
	}
	_, err := person.ask(ctx, q.URL, prompt.Prompt{Title: "Qubicle: send model calls to a new address?", Body: body})
	if errors.Is(err, prompt.ErrNobody) { // for which no rule of the profile is the cure
		return failure.Hint(prompt.ErrNobody, "keep qubicle approve running in a terminal")
	}
	return err
}
