package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"qubicle/policy"
)

// route decides a call and returns the qube that serves it. Nobody is there to
// answer an ask, so that is a refusal too.
func (m machine) route(target, service, argument string) (qube, error) {
	system, err := m.system()
	if err != nil {
		return qube{}, err
	}
	rules, err := m.policy()
	if err != nil {
		return qube{}, errors.Join(errRefused, err)
	}
	verdict := rules.Evaluate(system, policy.Call{Source: m.source, Target: target, Service: service + "+" + argument})
	if verdict.Action != policy.Allow || verdict.Target == m.source {
		return qube{}, errRefused
	}
	template, isNew := strings.CutPrefix(verdict.Target, policy.DispVMOf)
	if !isNew {
		return m.start(verdict.Target, verdict.Target)
	}
	if text, err := os.ReadFile(filepath.Join(m.dir, "room")); err == nil && !m.takeRoom(strings.Fields(string(text))) {
		return qube{}, errRefused
	}
	q, err := m.start(fmt.Sprintf("disp%d", os.Getpid()), template)
	return q, errors.Join(err, os.WriteFile(filepath.Join(q.dir, "template"), []byte(template), 0o600))
}

// takeRoom holds one of the places until this process ends.
func (m machine) takeRoom(places []string) bool {
	return slices.ContainsFunc(places, func(place string) bool {
		fd, err := syscall.Open(filepath.Join(m.dir, "room-"+place), syscall.O_CREAT|syscall.O_CLOEXEC, 0o600)
		return err == nil && syscall.Flock(fd, syscall.LOCK_EX|syscall.LOCK_NB) == nil
	})
}

func (m machine) policy() (*policy.Policy, error) {
	dir := filepath.Join(m.dir, "policy.d")
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	shipped := map[string]string{}
	for name, text := range policy.Shipped() {
		if _, err := os.Stat(filepath.Join(dir, name)); err != nil {
			shipped[filepath.Join(dir, name)] = text
		}
	}
	return policy.Loader{Dirs: []string{dir}, Overlay: shipped}.Load()
}

// system returns the qubes, and the source among them if it is a disposable.
func (m machine) system() (policy.System, error) {
	app := func(tags ...string) policy.Qube { return policy.Qube{Type: "AppVM", PowerState: "Running", Tags: tags} }
	system := policy.System{
		"dom0":            {Type: "AdminVM", PowerState: "Running"},
		"work":            app(policy.TagClientOf+"default", policy.TagSignerOf+"default"),
		"personal":        app(),
		"agent-gateway":   app(policy.TagGateway),
		"agent-vault":     app(policy.TagVault),
		"agent-check-dvm": {Type: "AppVM", PowerState: "Halted", DispVMTemplate: true, Tags: []string{policy.TagAgent, policy.TagChecks}},
		"agent-dvm":       {Type: "AppVM", PowerState: "Halted", DispVMTemplate: true, Tags: []string{policy.TagAgent, policy.TagAgentOf + "default"}},
	}
	data, err := os.ReadFile(filepath.Join(m.dir, "system.json"))
	if err == nil {
		system, err = policy.ParseSystem(data)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	if name, err := os.ReadFile(filepath.Join(m.dir, m.source, "template")); err == nil {
		template := system[string(name)]
		system[m.source] = policy.Qube{Type: "DispVM", PowerState: "Running", Tags: template.Tags, DefaultDispVM: template.DefaultDispVM}
	}
	return system, nil
}
