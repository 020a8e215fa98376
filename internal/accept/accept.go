// Package accept serves a listener.
package accept

import (
	"errors"
	"net"
	"time"
)

// Each serves every connection in a goroutine of its own, at most limit at a time, until the listener is closed.
func Each(listener net.Listener, limit int, serve func(net.Conn)) {
	slots := make(chan struct{}, limit)
	for {
		slots <- struct{}{}
		conn, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil { // out of descriptors, most likely
			<-slots
			time.Sleep(100 * time.Millisecond)
			continue
		}
		go func() {
			defer func() { <-slots }()
			serve(conn)
		}()
	}
}
