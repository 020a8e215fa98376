package redial

import (
	"errors"
	"io"
	"testing"
	"testing/synctest"
	"time"
)

type fakeCall struct{ closed bool }

func (c *fakeCall) IsClosed() bool { return c.closed }

func (c *fakeCall) Close() error {
	c.closed = true
	return nil
}

func TestAFailedCallIsRetriedAfterAPause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var refusal error
		calls := 0
		r, first, _ := New(func() (*fakeCall, error) {
			calls++
			return &fakeCall{}, refusal
		})
		expect := func(wantCalls int, wantErr error) {
			t.Helper()
			if _, err := r.Get(); calls != wantCalls || !errors.Is(err, wantErr) {
				t.Fatalf("%d calls and %v, want %d and %v", calls, err, wantCalls, wantErr)
			}
		}
		expect(1, nil)
		first.Close()
		refusal = io.ErrClosedPipe
		expect(2, io.ErrClosedPipe)
		refusal = nil
		expect(2, io.ErrClosedPipe)
		time.Sleep(redialPause)
		expect(3, nil)
		r.Close()
		expect(3, nil)
	})
}
