package terminal

import (
	"context"
	"os"
	"syscall"
	"testing"

	"qubicle/internal/failure"
)

func TestASignalDuringWorkIsNeverLost(t *testing.T) {
	signals := make(chan os.Signal, 1)
	interrupted := func(result error) error {
		return Interruptible(signals, func(ctx context.Context) error {
			signals <- syscall.SIGHUP
			<-ctx.Done()
			return result
		})
	}
	if err := interrupted(context.Canceled); failure.Status(err, 0) != 129 || err.Error() != "interrupted" {
		t.Errorf("work that failed gives %v", err)
	}
	if err := interrupted(nil); err != nil || <-signals != syscall.SIGHUP {
		t.Errorf("work that succeeded gives %v, or another signal", err)
	}
}
