package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/user"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
)

// properties are what the policy daemon is told of a qube.
type properties struct {
	Type               string   `json:"type"`
	UUID               string   `json:"uuid"`
	Tags               []string `json:"tags"`
	TemplateForDispVMs bool     `json:"template_for_dispvms"`
	DefaultDispVM      *string  `json:"default_dispvm"`
	GUIVM              *string  `json:"guivm"` // none, so nothing is asked or announced
	PowerState         string   `json:"power_state"`
}

// qube is a folder in qubesDir, laid out as ../qrexec-client-vm/qubes.go says. Its
// env and wire count as they are when it starts.
type qube struct {
	properties
	id             int
	name, template string
	start          func() error // boot, once
	hasRoom        bool         // guarded by the system's lock

	mu        sync.Mutex
	processes []*process
}

// boot starts the qube's agent, and the daemon that faces it in dom0.
func (q *qube) boot() error {
	q.mu.Lock()
	defer q.mu.Unlock()
	me, err := user.Current()
	if err != nil {
		return err
	}
	socket := filepath.Join(sockets, q.name+".sock")
	agent := exec.Command(filepath.Join(prefix, "lib/qubes/qrexec-agent"), "--no-fork-server", "--agent-socket="+socket)
	daemon := inDom0("sbin/qrexec-daemon", "--direct", "--policy-program=/bin/false",
		"--uuid="+q.UUID, strconv.Itoa(q.id), q.name, me.Username)
	dom0 := &qube{name: "dom0", template: "dom0"}
	idFile := filepath.Join(sockets, q.name+".id") // for ./qrexec-client-vm
	if err := errors.Join(q.host(agent), dom0.host(daemon), os.WriteFile(idFile, []byte(strconv.Itoa(q.id)), 0o600)); err != nil {
		return err
	}
	agent.Env = append(agent.Env, "QUBICLE_AGENT_SOCKET="+socket)
	for _, cmd := range []*exec.Cmd{agent, daemon} {
		p, err := spawn(cmd)
		if err != nil {
			return err
		}
		q.processes = append(q.processes, p)
	}
	if err := q.processes[0].await(socket); err != nil {
		return err
	}
	return q.processes[1].await(fmt.Sprintf("%s/qubes/qrexec.%d", dom0Run, q.id))
}

func (q *qube) kill() {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, p := range q.processes {
		p.kill()
	}
}

// host gives cmd, and so the services that it starts, the qube's home and variables.
func (q *qube) host(cmd *exec.Cmd) error {
	template := filepath.Join(qubesDir, q.template)
	services, err := q.tap(filepath.Join(template, "rpc"), filepath.Join(sockets, "services"))
	if err != nil {
		return err
	}
	cmd.Dir = filepath.Join(qubesDir, q.name, "home")
	cmd.Env = []string{
		"HOME=" + cmd.Dir, "VCHAN_DOMAIN=" + strconv.Itoa(q.id),
		"QREXEC_SERVICE_PATH=" + strings.Join(services, ":"), "QUBES_RPC_CONFIG_PATH=" + filepath.Join(template, "rpc-config"),
	}
	for _, name := range []string{"PATH", "TMPDIR", "GORACE", "VCHAN_SOCKET_DIR", "QUBICLE_UPSTREAM_QREXEC"} {
		cmd.Env = append(cmd.Env, name+"="+os.Getenv(name))
	}
	more, _ := os.ReadFile(filepath.Join(template, "env"))
	for line := range strings.Lines(string(more)) {
		cmd.Env = append(cmd.Env, strings.TrimSpace(line))
	}
	return os.MkdirAll(cmd.Dir, 0o700)
}

// tapScript runs the service of its own name from further down the search path.
const tapScript = `#!/bin/bash
wire=${0%/*/*}/wire/$(cat /proc/sys/kernel/random/uuid)
exec "$(PATH=${QREXEC_SERVICE_PATH#*:} type -P "${0##*/}")" "$@" < <(exec tee "$wire.in" 2>&-) > >(exec tee "$wire.out")
`

// tap returns the search path for services. If the qube has a wire folder, the
// path starts with services that copy their bytes there.
func (q *qube) tap(path ...string) ([]string, error) {
	if _, err := os.Stat(filepath.Join(qubesDir, q.template, "wire")); errors.Is(err, os.ErrNotExist) {
		return path, nil
	}
	taps := filepath.Join(qubesDir, q.template, "taps")
	err := os.MkdirAll(taps, 0o700)
	for _, dir := range path {
		services, _ := os.ReadDir(dir)
		for _, service := range services {
			err = errors.Join(err, os.WriteFile(filepath.Join(taps, service.Name()), []byte(tapScript), 0o700))
		}
	}
	return append([]string{taps}, path...), err
}
