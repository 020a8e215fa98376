package microvm

import (
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"qubicle/internal/failure"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/sandbox"
	"qubicle/vm-side/sandbox/scratch"
)

// BootCure is for a kernel that never starts its first program.
const BootCure = `if this machine is itself a VM, check its nested virtualisation; otherwise name another kernel in the profile's vm table; accel = "tcg" there shows whether the fault is KVM's`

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
	reason, booted := "the machine stopped", false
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
		if !booted && (strings.HasPrefix(line, "KVM internal error") || strings.HasPrefix(line, "KVM: entry failed") || strings.Contains(line, "error: kvm run failed")) {
			return failure.Hint(fmt.Errorf("KVM has stopped the machine: %s", strings.TrimSpace(line)), "%s", BootCure) // QEMU would wait for ever
		}
		booted = booted || strings.Contains(line, runproto.VMBooted)
		if err != nil && !errors.Is(err, bufio.ErrBufferFull) {
			return errors.New(reason)
		}
	}
}
