package sandbox

import (
	"cmp"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// A time limit on a socket makes Linux do what gVisor always does: a signal ends the wait with EINTR.
func TestSignalsDoNotEndTheWaitForDescriptors(t *testing.T) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err := cmp.Or(err, unix.SetsockoptTimeval(pair[0], unix.SOL_SOCKET, unix.SO_RCVTIMEO, &unix.Timeval{Sec: 60})); err != nil {
		t.Fatal(err)
	}
	ours, theirs := os.NewFile(uintptr(pair[0]), "ours"), os.NewFile(uintptr(pair[1]), "theirs")
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	thread, sent := unix.Gettid(), make(chan error)
	go func() {
		for range 20 {
			time.Sleep(time.Millisecond)
			_ = unix.Tgkill(os.Getpid(), thread, unix.SIGURG)
		}
		sent <- sendFiles(theirs, []*os.File{theirs})
	}()
	files, _, err := receiveFiles(ours, 1)
	if err := cmp.Or(err, <-sent); err != nil {
		t.Error(err)
	}
	closeAll(append(files, ours))
}

func TestAFailedStartNamesTheSideThatFailed(t *testing.T) {
	closed, err := os.Open(os.DevNull)
	if err := cmp.Or(err, closed.Close()); err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		script string
		job    Job
		cause  string
	}{
		{"echo no such image >&2", Job{}, "no such image"},
		{"head -c 1 <&3; echo read a part >&2", Job{}, "read a part"},
		{"cat <&3; echo socket closed >&2", Job{JoinsNetwork: true, Network: closed}, "bad file descriptor"},
	} {
		_, err := Start(exec.Command("sh", "-c", c.script), c.job)
		if err == nil || !strings.HasSuffix(err.Error(), "cannot start the sandbox: "+c.cause) {
			t.Errorf("%s: %v", c.script, err)
		}
	}
}
