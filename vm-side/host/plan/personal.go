package plan

import (
	"context"
	"maps"
	"path/filepath"
	"slices"

	"qubicle/internal/exact"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/host/backend"
	"qubicle/vm-side/host/memory"
	"qubicle/vm-side/host/personal"
	"qubicle/vm-side/host/presets"
)

// addPersonal finds the user's own set-up for a known agent, and adds their MCP servers to it.
func (r *Run) addPersonal(agent *presets.Match, say func(string)) (err error) {
	if agent.Name == "" && r.Resume { // its kept state still has the notes
		r.Record.Memory, r.Personal.Memory = r.Earlier.Memory, r.Earlier.SentMemory()
	}
	if agent.Name == "" || r.IsCheck || r.Piped || r.Workspace == runproto.NoAccess {
		return nil
	}
	secrets := secretFiles(r.Settings)
	keys := findKeys(secrets)
	search := personal.Search{
		Agent: agent.Agent, Profile: r.Settings, GatewayIsElsewhere: backend.Choose(r.Settings).OtherQubes, Project: r.Project.Root, Subfolder: r.Project.Subfolder, Secrets: secrets, Say: say,
		HoldsKey: func(name string, content []byte) bool {
			return keys.areIn(string(content)) || setsKey(name, string(content))
		},
		IsIgnored: func(name string) bool {
			_, err := r.Project.Repo(context.Background()).Output("check-ignore", "--", "./"+name)
			return r.Project.GitDir != "" && err == nil
		},
	}
	if repository := r.Project.Repository(); filepath.Base(repository) == ".git" {
		search.MainCheckout = filepath.Dir(repository)
	}
	r.Personal, err = search.Find()
	agent.Agent = search.Agent
	if err != nil || r.Workspace != runproto.ReadWrite {
		return err
	}
	r.Record.Memory = r.Personal.Places
	r.Record.Keep = withoutInner(slices.AppendSeq(r.Record.Keep, maps.Keys(r.Record.Memory)))
	if r.Resume { // the agent has its own notes, and what the user has changed since
		notes, _ := memory.Notes(context.Background(), r.Earlier) // the guest reports kept state that cannot be read
		for _, note := range notes {
			if _, wasSent := r.Personal.Memory[note.InGuest]; wasSent {
				r.Personal.Settings = append(r.Personal.Settings, runproto.File{Path: exact.String(note.InGuest), Content: note.UntrustedText})
			}
		}
	}
	return nil
}

// withPersonal adds the small parts of the set-up to a command. The profile's copy and env go before them.
func (r *Run) withPersonal(command runproto.Command) runproto.Command {
	for _, file := range r.Personal.Settings {
		if !slices.ContainsFunc(command.Files, func(copied runproto.File) bool { return copied.Path == file.Path }) {
			command.Files = append(command.Files, file)
		}
	}
	command.Env = slices.Concat(r.Personal.Env, command.Env)
	return command
}
