package layer

import (
	"io"

	"qubicle/vm-side/git"
	"qubicle/vm-side/lockfile"
	"qubicle/vm-side/sandbox/trust"
)

// markLockFiles keeps a command from exempting packages for later commands, by naming them in a lock file.
func (s *step) markLockFiles(changes []git.Change) error {
	for _, c := range changes {
		if lockfile.KindOf(c.Path) == "" || !c.NewMode.Regular() {
			continue
		}
		err := s.objects.Blobs([]string{c.NewID}, func(_ int, content io.Reader) error {
			after, err := io.ReadAll(io.LimitReader(content, lockfile.MaxFile))
			if err != nil {
				return err
			}
			return trust.MarkContent(lockfile.Content(s.folders[users], c.Path), after)
		})
		if err != nil {
			return err
		}
	}
	return nil
}
