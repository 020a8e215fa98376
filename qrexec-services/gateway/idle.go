package gateway

import (
	"errors"
	"fmt"
	"time"

	"github.com/libp2p/go-yamux/v5"
)

// idleResetCode is the error code with which the gateway resets a tunnel that has
// reached the idle limit. A guest that does not know the code sees an ordinary reset.
const idleResetCode = 1

// idleReplyTimeout is how long the gateway may take to send ErrIdle to the guest.
const idleReplyTimeout = 5 * time.Second

// ErrIdle means that the idle limit ended a connection. The hint is on the same line, because the
// text also goes into the audit log.
var ErrIdle = errors.New("the gateway's idle limit ended the connection; to wait longer, raise idle in the profile's gateway table")

// IsIdleReset reports whether err comes from a tunnel that reached the idle limit.
func IsIdleReset(err error) bool {
	return errors.Is(err, &yamux.StreamError{ErrorCode: idleResetCode, Remote: true})
}

// idleError is ErrIdle with the profile's limit.
func (g *Gateway) idleError() error {
	return fmt.Errorf("no data moved for %s, so %w", g.idle(), ErrIdle)
}
