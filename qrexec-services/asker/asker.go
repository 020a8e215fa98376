// Package asker lets the vault and the gateway ask the user for approval.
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

// replyTimeout limits the wait for an answer, including the time queued behind other prompts.
const replyTimeout = 10 * time.Minute

// InDom0 is the Asker that calls qubicle.Approve in dom0.
func InDom0(ctx context.Context, q approve.Question) (approve.Answer, error) {
	client, err := dial.Qube("@adminvm", qrexec.Call{Service: approve.Service, Argument: q.Kind()})
	if err != nil {
		return approve.Deny, err
	}
	defer client.Wait(time.Second)
	if err := client.Greet(ctx, approve.Version, approve.ArrivalTimeout); err != nil {
		return approve.Deny, err
	}
	ctx, cancel := context.WithTimeout(ctx, replyTimeout)
	defer cancel()
	defer context.AfterFunc(ctx, func() { client.Close() })()
	var untrustedReply approve.Reply
	err = frame.Write(client, q)
	if err == nil {
		err = frame.Read(client, approve.MaxMessage, &untrustedReply)
	}
	switch {
	case err != nil:
		return approve.Deny, fmt.Errorf("dom0 did not answer: %w", err)
	case untrustedReply.Answer != approve.Once && untrustedReply.Answer != approve.ForRun:
		return approve.Deny, errors.New(untrusted.Text(untrustedReply.Reason))
	}
	return untrustedReply.Answer, nil
}
