package prompt

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"time"

	"qubicle/internal/audit"
	"qubicle/internal/frame"
	"qubicle/qrexec-services/approve"
	"qubicle/qrexec-services/qrexec"
)

// Serve answers one question. The caller keeps the connection open while it waits, and the prompt
// closes if the caller disconnects.
func Serve(ctx context.Context, call qrexec.Call, conn io.ReadWriteCloser, display Display) error {
	log := audit.Log{}.With("source", call.Source, "kind", call.Argument)
	timer := time.AfterFunc(approve.ArrivalTimeout, func() { conn.Close() })
	p, err := receive(call, conn)
	timer.Stop()
	answer := approve.Deny
	if err == nil {
		ctx, cancel := qrexec.UntilHangUp(ctx, conn)
		defer cancel()
		answer, err = Ask(ctx, display, call.Source, p)
	}
	if err := log.Decide("approve", err, "title", p.Title, "body", p.Body, "answer", string(answer)); err != nil {
		return frame.Write(conn, approve.Reply{Answer: approve.Deny, Reason: err.Error()})
	}
	return frame.Write(conn, approve.Reply{Answer: answer})
}

func receive(call qrexec.Call, conn io.ReadWriter) (Prompt, error) {
	if err := qrexec.Greet(conn, approve.Service, approve.Version); err != nil {
		return Prompt{}, err
	}
	untrustedBody, err := frame.ReadBytes(conn, approve.MaxMessage)
	if err != nil {
		return Prompt{}, fmt.Errorf("dom0 cannot read the question: %w", err)
	}
	return parse(call, untrustedBody)
}

func parse(call qrexec.Call, untrustedBody []byte) (Prompt, error) {
	kinds := []approve.Question{&approve.Sign{}, &approve.Connect{}}
	i := slices.IndexFunc(kinds, func(q approve.Question) bool { return q.Kind() == call.Argument })
	if i < 0 {
		return Prompt{}, errNoSuchKind
	}
	untrustedQuestion := kinds[i]
	// Accept only the exact JSON that we would write ourselves, which rules out unknown, repeated and
	// differently cased fields.
	err := json.Unmarshal(untrustedBody, untrustedQuestion)
	if again, _ := json.Marshal(untrustedQuestion); err != nil || !bytes.Equal(again, untrustedBody) {
		return Prompt{}, errors.New("the question is malformed")
	}
	return Compose(call.Source, untrustedQuestion)
}
