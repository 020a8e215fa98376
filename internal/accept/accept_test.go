package accept

import (
	"net"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

// endless has a connection or an error ready for every call, until it is closed.
type endless struct {
	net.Listener
	failures int
	closed   atomic.Bool
}

func (l *endless) Accept() (net.Conn, error) {
	if l.closed.Load() {
		return nil, net.ErrClosed
	}
	if l.failures > 0 {
		l.failures--
		return nil, syscall.EMFILE
	}
	return new(net.TCPConn), nil
}

func TestLimitHoldsAndOutlastsErrors(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var served atomic.Int32
		listener, finish := &endless{failures: 5}, make(chan struct{})
		go Each(listener, 3, func(net.Conn) {
			served.Add(1)
			<-finish
		})
		for _, want := range []int32{3, 4, 5} {
			time.Sleep(time.Hour) // on the test's own clock
			if got := served.Load(); got != want {
				t.Fatalf("%d connections were served, want %d", got, want)
			}
			finish <- struct{}{}
		}
		listener.closed.Store(true)
		close(finish) // synctest fails unless Each returns
	})
}
