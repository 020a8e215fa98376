package microvm

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"qubicle/vm-side/sandbox"
	"qubicle/vm-side/sandbox/scratch"
)

// RunMachine runs QEMU until QEMU exits or stdin is closed.
func RunMachine() error {
	var m machine
	if err := json.Unmarshal([]byte(os.Args[len(os.Args)-1]), &m); err != nil {
		return err
	}
	folder, err := scratch.New()
	if err != nil {
		return err
	}
	defer folder.Remove()
	if err := errors.Join(makeDisk(folder.Path("disk"), m.Disk), os.Mkdir(folder.Path("tmp"), 0o700)); err != nil {
		return fmt.Errorf("cannot make the VM's disk: %w", err)
	}
	m.View.Add(sandbox.Device, folder.Path("disk"), workDisk)
	m.View.Add(sandbox.Writable, folder.Path("tmp"), "/tmp") // for the changes to a disk image
	m.Job.Confinement = m.View.Confinement(false)
	bwrap, err := m.View.Command()
	if err != nil {
		return err
	}
	p, err := sandbox.Start(bwrap, m.Job)
	if err != nil {
		return err
	}
	defer p.Close()
	folder.Free("disk") // the mount keeps it, and so it is deleted however QEMU ends
	p.Resume()
	go func() {
		_, _ = io.Copy(p.Stdin, os.Stdin)
		p.Close()
	}()
	go func() { _, _ = io.Copy(os.Stdout, p.Stdout) }()

	// The caller keeps only the last lines of the console, and a panic prints its reason
	// before its trace. So the reason is saved here and returned at the end.
	reason := "the machine stopped"
	for untrustedConsole := bufio.NewReader(p.Stderr); ; {
		untrustedLine, err := untrustedConsole.ReadSlice('\n')
		line := strings.ReplaceAll(string(untrustedLine), "\r", "")
		fmt.Fprint(os.Stderr, line)
		if _, why, panicked := strings.Cut(line, "Kernel panic - not syncing: "); panicked {
			reason = "the machine's kernel panicked: " + strings.TrimSpace(why)
			if strings.Contains(why, "memory") {
				reason = "the machine ran out of memory; raise memory in the profile"
			}
		}
		if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			return errors.New(reason)
		}
	}
}
