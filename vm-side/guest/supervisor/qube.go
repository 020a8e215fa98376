package supervisor

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"qubicle/internal/xdg"
	"qubicle/qrexec-services/qrexec"
	"qubicle/vm-side/guest/room"
	"qubicle/vm-side/sandbox/scratch"
)

// qubeSetting returns what dom0 has set as the feature vm-config.NAME, if this is a qube.
func (s *supervisor) qubeSetting(ctx context.Context, name string) string {
	return s.readQubesDB(ctx, "/vm-config/"+name)
}

// qubeName is empty unless the guest is another qube than the caller's.
func (s *supervisor) qubeName(ctx context.Context) string {
	if s.call.Source == qrexec.Local {
		return ""
	}
	return s.readQubesDB(ctx, "/name")
}

func (s *supervisor) readQubesDB(ctx context.Context, key string) string {
	if s.call.Source == qrexec.Local && !qrexec.InQube() {
		return ""
	}
	ctx, cancel := context.WithTimeout(ctx, 5*time.Second)
	defer cancel()
	text, _ := exec.CommandContext(ctx, "qubesdb-read", key).Output() // the key need not exist
	return strings.TrimSpace(string(text))
}

// lifetime returns how many seconds dom0 lets this disposable live, or 0 if that is not known.
func (s *supervisor) lifetime(ctx context.Context) int64 {
	if s.call.Source == qrexec.Local {
		return 0
	}
	seconds, _ := strconv.ParseInt(s.qubeSetting(ctx, "qubicle-max-life"), 10, 32)
	return seconds
}

// makeScratch makes the run's folder on the volume that dom0 has chosen, and guards its room.
func (s *supervisor) makeScratch(ctx context.Context) (err error) {
	private := s.qubeSetting(ctx, "qubicle-workspace") == "private"
	if private { // a qube's home is on its private volume
		parent := filepath.Join(xdg.Home(), "qubicle-runs")
		if err := os.MkdirAll(parent, 0o700); err != nil {
			return err
		}
		os.Setenv("TMPDIR", parent)
	}
	s.scratch, err = scratch.New()
	if err != nil {
		return err
	}
	s.room, err = room.New(s.scratch.Path(""), private, s.Plan.Resources.Disk)
	if err == nil {
		err = s.linkFolders(s.scratch.Path(""))
	}
	if err != nil {
		s.room.Close()
		s.scratch.Remove()
	}
	return err
}
