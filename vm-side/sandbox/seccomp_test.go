package sandbox

import (
	"errors"
	"os"
	"runtime"
	"testing"

	"golang.org/x/sys/unix"
)

// A helper sees packs that other runs read, and a write lease would make those runs wait.
func TestAToolGetsOnlyReadLeases(t *testing.T) {
	name := t.TempDir() + "/f"
	file, err := os.OpenFile(name, os.O_CREATE|os.O_RDONLY, 0o600)
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	for leases, want := range map[bool]map[int]error{
		false: {unix.F_RDLCK: unix.EPERM, unix.F_WRLCK: unix.EPERM},
		true:  {unix.F_RDLCK: nil, unix.F_WRLCK: unix.EPERM},
	} {
		done := make(chan struct{})
		go func() {
			defer close(done)
			runtime.LockOSThread() // so the filter ends with this goroutine
			if err := errors.Join(unix.Prctl(unix.PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), loadFilter(Confinement{Leases: leases})); err != nil {
				t.Error(err)
			}
			for kind, wantErr := range want {
				if _, err := unix.FcntlInt(file.Fd(), unix.F_SETLEASE, kind); !errors.Is(err, wantErr) {
					t.Errorf("with Leases %v, a lease of kind %d gives %v, and not %v", leases, kind, err, wantErr)
				}
			}
		}()
		<-done
	}
}
