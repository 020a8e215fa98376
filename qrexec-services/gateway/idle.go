package gateway

import (
	"fmt"
	"time"

	"qubicle/qrexec-services/gatewayproto"
)

// idleReplyTimeout is how long the gateway may take to send ErrIdle to the guest.
const idleReplyTimeout = 5 * time.Second

// idleError is ErrIdle with the profile's limit.
func (g *Gateway) idleError() error {
	return fmt.Errorf("no data moved for %s, so %w", g.idle(), gatewayproto.ErrIdle)
}
