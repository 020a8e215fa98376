// Package asker is how the vault and the gateway put a question to the person.
package asker

import (
	"context"
	"errors"
	"fmt"
	"time"

	"qubicle/internal/frame"
	"qubicle/internal/untrusted"
	"qubicle/qrexec-services/approve"
	"qubicle/qrexec-services/dial"
	"qubicle/qrexec-services/qrexec"
)

// Asker returns approve.Once or approve.ForRun, or else the reason for the refusal.
type Asker func(context.Context, approve.Question) (approve.Answer, error)

// longestQueue ends a wait behind other prompts.
const longestQueue = 10 * time.Minute

// InDom0 is the Asker of a qube.
func InDom0(ctx context.Context, q approve.Question) (approve.Answer, error) {
	client, err := dial.Qube("@adminvm", qrexec.Call{Service: approve.Service, Argument: q.Kind()})
	if err != nil {
		return approve.Deny, err
	}
	defer client.Wait(time.Second)
	if err := client.Greet(ctx, approve.Version, approve.ArrivalTimeout); err != nil {
		return approve.Deny, err
	}
	ctx, cancel := context.WithTimeout(ctx, longestQueue)
	defer cancel()
	defer context.AfterFunc(ctx, func() { client.Close() })()
	var r approve.Reply
	err = frame.Write(client, q)
	if err == nil {
		err = frame.Read(client, approve.MaxMessage, &r)
	}
	switch {
	case err != nil:
		return approve.Deny, fmt.Errorf("dom0 did not answer: %w", err)
	case r.Answer != approve.Once && r.Answer != approve.ForRun:
		return approve.Deny, errors.New(untrusted.Text(r.Reason))
	}
	return r.Answer, nil
}
