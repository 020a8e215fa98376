package layer

import (
	"io"

	"qubicle/vm-side/git"
	"qubicle/vm-side/host/review"
	"qubicle/vm-side/lockfile"
	"qubicle/vm-side/sandbox/trust"
)

// markLockFiles keeps a command from exempting packages for later commands, by naming them in a lock file.
// It also says what a review would warn of.
func (s *step) markLockFiles(changes []git.Change) error {
	const maxWarnings = 5
	found, _ := review.Dependencies(s.ctx, s.objects, changes) // the files arrive either way
	for _, d := range found[:min(len(found), maxWarnings)] {
		if d.Name != "" && d.Warning != "" {
			s.Say("package %s", d)
		}
	}
	for _, c := range changes {
		if lockfile.KindOf(c.Path) == "" || !c.NewMode.Regular() {
			continue
		}
		err := s.objects.Blobs([]string{c.NewID}, func(_ int, content io.Reader) error {
			after, err := io.ReadAll(io.LimitReader(content, lockfile.MaxFile))
			if err != nil {
				return err
			}
			return trust.MarkContent(s.Project.Root+"/"+c.Path, lockfile.Content(s.folders[users], c.Path), after)
		})
		if err != nil {
			return err
		}
	}
	return nil
}
