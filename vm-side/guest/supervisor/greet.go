package supervisor

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"

	"qubicle/qrexec-services/qrexec"
	"qubicle/qrexec-services/runproto"
)

// greet withholds our greeting from an older qube. On seeing it, 0.2.0 would not say which
// side to update. Without it, every release shows our error output.
func greet(call qrexec.Call, conn io.ReadWriter) error {
	if call.Source == qrexec.Local {
		return qrexec.Greet(conn, runproto.Service, runproto.Version)
	}
	var ours bytes.Buffer
	err := qrexec.Greet(struct {
		io.Reader
		io.Writer
	}{conn, &ours}, runproto.Service, runproto.Version)
	if mismatch, ok := errors.AsType[qrexec.Mismatch](err); ok && mismatch.Theirs < mismatch.Ours {
		return fmt.Errorf("%[1]s has an older Qubicle than this disposable: update qubicle in the template of %[1]s, shut that down, and restart %[1]s", call.Source)
	}
	_, writeErr := ours.WriteTo(conn)
	return cmp.Or(err, writeErr)
}
