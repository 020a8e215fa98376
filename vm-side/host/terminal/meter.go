package terminal

import (
	"sync/atomic"
	"time"

	"qubicle/internal/config"
)

// Steps shorter than meterDelay pass in silence.
const (
	meterDelay    = 700 * time.Millisecond
	meterInterval = 200 * time.Millisecond
)

// Meter shows a long step and the bytes that it has moved. Write counts them.
type Meter struct {
	bytes      atomic.Int64
	stop, done chan struct{}
}

// StartMeter starts a Meter that shows its line through progress. Total is zero if it is not known.
func StartMeter(progress func(line string), step string, total int64) *Meter {
	m := &Meter{stop: make(chan struct{}), done: make(chan struct{})}
	go func() {
		defer close(m.done)
		for wait := meterDelay; ; wait = meterInterval {
			select {
			case <-m.stop:
				progress("")
				return
			case <-time.After(wait):
			}
			switch moved := config.Size(m.bytes.Load()); {
			case total > 0:
				progress(step + ": " + min(moved, config.Size(total)).String() + " of " + config.Size(total).String())
			case moved > 0:
				progress(step + ": " + moved.String())
			default:
				progress(step)
			}
		}
	}()
	return m
}

func (m *Meter) Write(p []byte) (int, error) {
	m.bytes.Add(int64(len(p)))
	return len(p), nil
}

// Stop clears the line.
func (m *Meter) Stop() {
	close(m.stop)
	<-m.done
}
