package supervisor

import (
	"bytes"
	"errors"
	"io/fs"
	"os"
	"time"

	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/archive"
	"qubicle/vm-side/guest/worktree"
	"qubicle/vm-side/sandbox/launch"
)

// receivePersonal fills the home while that is still empty, so nothing of an agent's can be in the way.
func (s *supervisor) receivePersonal() error {
	home, err := os.OpenRoot(s.scratch.Path(worktree.HomeDir))
	if err != nil {
		return err
	}
	defer home.Close()
	err = archive.Extract(s.Bundle, archive.Policy{
		Place: func(header *archive.Header) (*os.Root, string, error) { return home, header.Name, nil },
		Kinds: []byte{archive.File}, Wanted: "a file", Limits: archive.Unlimited, Style: archive.Style{Existing: archive.Keep, FileTimes: true},
	})
	for _, name := range s.Personal.MentionsHome {
		if text, readErr := home.ReadFile(name); readErr == nil && string(s.Personal.Home) != launch.Home() {
			unchanged := time.Unix(runproto.PersonalTime, 0)
			text = bytes.ReplaceAll(text, []byte(s.Personal.Home+"/"), []byte(launch.Home()+"/"))
			err = errors.Join(err, home.WriteFile(name, text, 0o600), home.Chtimes(name, unchanged, unchanged))
		}
	}
	return err
}

// addPersonalToWorkspace returns the files that it has added.
func (s *supervisor) addPersonalToWorkspace() (added []string, _ error) {
	workspace, err := os.OpenRoot(s.scratch.Path(worktree.WorkspaceDir))
	if err != nil {
		return nil, err
	}
	defer workspace.Close()
	for _, file := range s.Personal.InProject {
		if _, err := workspace.Lstat(string(file.Path)); errors.Is(err, fs.ErrNotExist) && workspace.WriteFile(string(file.Path), file.Content, 0o666) == nil {
			added = append(added, string(file.Path))
		}
	}
	return added, nil
}
