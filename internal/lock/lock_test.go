package lock

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"
)

func TestTry(t *testing.T) {
	dir := t.TempDir()
	for name, take := range map[string]func(string) (*os.File, error){"Wait": Wait, "Share": Share, "Try": Try} {
		held, err := take(dir)
		if err != nil {
			t.Fatalf("%s: %v", name, err)
		}
		if _, err := Try(dir); !errors.Is(err, ErrTaken) {
			t.Errorf("Try after %s: got %v, want ErrTaken", name, err)
		}
		if got, want := Held(dir), name != "Share"; got != want {
			t.Errorf("Held after %s: got %t", name, got)
		}
		held.Close()
		if Held(dir) {
			t.Fatalf("closing did not release the lock of %s", name)
		}
	}
	if _, err := Try(filepath.Join(dir, "missing")); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("got %v, want ErrNotExist", err)
	}
}

func TestSlot(t *testing.T) {
	t.Setenv("XDG_STATE_HOME", t.TempDir())
	take := func(want int) *os.File {
		slot, err := Slot("calls", 2)
		if err != nil || slot.Name() != SlotPath("calls", want) {
			t.Fatalf("slot %d: %v, %v", want, slot, err)
		}
		return slot
	}
	first, second := take(0), take(1)
	defer second.Close()
	if _, err := Slot("calls", 2); !errors.Is(err, ErrTaken) {
		t.Errorf("got %v, want ErrTaken", err)
	}
	first.Close()
	take(0).Close()
}
