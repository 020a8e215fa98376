package budget

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"qubicle/internal/xdg"
)

// reserve shares only files with its other calls, as processes do.
func reserve(t *testing.T, limits Limits, run string, tokens int64) (*Reservation, error) {
	return (&Budget{Limits: limits, Name: "test"}).Reserve(t.Context(), Run{run, time.Hour}, Cost{Tokens: tokens})
}

func wantSpent(t *testing.T, err error, reason string) {
	t.Helper()
	if !errors.Is(err, ErrSpent) || !strings.Contains(err.Error(), reason) {
		t.Errorf("got %v, want %q", err, reason)
	}
}

func TestARequestWaitsForAnotherRunsReservation(t *testing.T) {
	for _, killed := range []bool{false, true} {
		t.Setenv("XDG_STATE_HOME", t.TempDir())
		synctest.Test(t, func(t *testing.T) {
			limits := Limits{TokensPerDay: 100}
			first, err := reserve(t, limits, "first", 64)
			if err != nil {
				t.Fatal(err)
			}
			_, err = reserve(t, limits, "hopeless", 101)
			wantSpent(t, err, "could use 101")
			second := make(chan error, 1)
			go func() {
				_, err := reserve(t, limits, "second", 64)
				second <- err
			}()
			synctest.Wait()
			if len(second) > 0 {
				t.Fatalf("it did not wait, and got %v", <-second)
			}
			if killed {
				first.slot.Close()
				wantSpent(t, <-second, "have used 64 of 100 tokens")
			} else if err := errors.Join(first.Settle(1), <-second); err != nil {
				t.Error(err)
			}
		})
	}
}

func TestASpentRunDoesNotWaitForOthers(t *testing.T) {
	t.Setenv("XDG_STATE_HOME", t.TempDir())
	dir := filepath.Join(xdg.State(), "budgets")
	const withoutPending = `{"runs":{"old":{"requests":1,"tokens":5000000000,"expires":"2999-01-01T00:00:00Z"}},"periods":{}}`
	if err := errors.Join(os.MkdirAll(dir, 0o700), os.WriteFile(filepath.Join(dir, "test.json"), []byte(withoutPending), 0o600)); err != nil {
		t.Fatal(err)
	}
	limits := Limits{Tokens: 5000000001}
	other, err := reserve(t, limits, "other", 64)
	if err != nil {
		t.Fatal(err)
	}
	defer other.slot.Close()
	_, err = reserve(t, limits, "old", 2)
	wantSpent(t, err, "this run has used 5000000000 of 5000000001 tokens")
}
