package supervisor

import (
	"bytes"
	"errors"
	"os"
	"path"
	"time"

	"qubicle/internal/exact"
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
	err = archive.Extract(s.bundle, archive.Policy{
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

// personalLinks lead from the project to the user's own files for the agent.
func (s *supervisor) personalLinks() (links [][2]exact.String) {
	if s.Personal == nil {
		return nil
	}
	for _, name := range s.Personal.InProject {
		links = append(links, [2]exact.String{exact.String(name), exact.String(path.Join(launch.Home(), runproto.PersonalFolder, name))})
	}
	return links
}
