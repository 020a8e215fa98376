package approve

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"time"

	"qubicle/dom0/prompt"
	"qubicle/internal/audit"
	"qubicle/internal/frame"
	"qubicle/internal/untrusted"
	"qubicle/qrexec-services/qrexec"
)

// The service and the version of its protocol.
const (
	Service = "qubicle.Approve"
	Version = 1
)

const (
	// maxQuestion is all that dom0 reads from a qube.
	maxQuestion = 4 << 10
	// arrival is how long a question, or the greeting, may take to come.
	arrival = 10 * time.Second
	// longestQueue ends a wait behind other prompts.
	longestQueue = 10 * time.Minute
)

type reply struct {
	Answer prompt.Answer `json:"answer"`
	Reason string        `json:"reason,omitempty"`
}

// Serve answers one question. The asker keeps its side open while it waits, so
// the prompt goes away when the asker does.
func Serve(ctx context.Context, call qrexec.Call, conn io.ReadWriteCloser, screen prompt.Screen) error {
	log := audit.Log{"source", call.Source, "kind", call.Argument}
	late := time.AfterFunc(arrival, func() { conn.Close() })
	p, err := receive(call, conn)
	late.Stop()
	answer := prompt.Deny
	if err == nil {
		ctx, cancel := context.WithCancelCause(ctx)
		defer cancel(nil)
		go func() {
			_, _ = conn.Read(make([]byte, 1))
			cancel(errors.New("the asker went away"))
		}()
		answer, err = prompt.Ask(ctx, screen, call.Source, p)
	}
	if err := log.Decide("approve", err, "title", p.Title, "body", p.Body, "answer", string(answer)); err != nil {
		return frame.Write(conn, reply{prompt.Deny, err.Error()})
	}
	return frame.Write(conn, reply{Answer: answer})
}

func receive(call qrexec.Call, conn io.ReadWriter) (prompt.Prompt, error) {
	if err := qrexec.Greet(conn, Service, Version); err != nil {
		return prompt.Prompt{}, err
	}
	untrustedBody, err := frame.ReadBytes(conn, maxQuestion)
	if err != nil {
		return prompt.Prompt{}, err
	}
	return parse(call, untrustedBody)
}

func parse(call qrexec.Call, untrustedBody []byte) (prompt.Prompt, error) {
	untrustedQuestion := map[string]Question{Sign{}.Kind(): &Sign{}, Connect{}.Kind(): &Connect{}}[call.Argument]
	if untrustedQuestion == nil {
		return prompt.Prompt{}, errors.New("there is no such kind of question")
	}
	// Only the one spelling that we would write ourselves: no unknown, repeated or
	// differently cased field.
	err := json.Unmarshal(untrustedBody, untrustedQuestion)
	if again, _ := json.Marshal(untrustedQuestion); err != nil || !bytes.Equal(again, untrustedBody) {
		return prompt.Prompt{}, errors.New("the question is malformed")
	}
	return untrustedQuestion.Prompt(call.Source)
}

// InDom0 is the Asker of a qube.
func InDom0(ctx context.Context, q Question) (prompt.Answer, error) {
	client, err := qrexec.Dial("@adminvm", qrexec.Call{Service: Service, Argument: q.Kind()})
	if err != nil {
		return prompt.Deny, err
	}
	defer client.Wait(time.Second)
	if err := client.Greet(ctx, Version, arrival); err != nil {
		return prompt.Deny, err
	}
	ctx, cancel := context.WithTimeout(ctx, longestQueue)
	defer cancel()
	defer context.AfterFunc(ctx, func() { client.Close() })()
	var r reply
	if err = frame.Write(client, q); err == nil {
		err = frame.Read(client, maxQuestion, &r)
	}
	switch {
	case err != nil:
		return prompt.Deny, fmt.Errorf("dom0 did not answer: %w", err)
	case r.Answer != prompt.Once && r.Answer != prompt.ForRun:
		return prompt.Deny, errors.New(untrusted.Text(r.Reason))
	}
	return r.Answer, nil
}
