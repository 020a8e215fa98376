package probe

import (
	"context"
	"crypto/rand"
	"errors"
	"net"
	"os"
	"os/exec"
	"slices"
	"syscall"

	"qubicle/internal/fsutil"
	"qubicle/internal/xdg"
	"qubicle/vm-side/trial"
)

func (t *Tester) createCanaries(ctx context.Context) (c trial.Canaries, remove func() error, err error) {
	var undo []func() error
	remove = func() (err error) {
		for _, step := range slices.Backward(undo) {
			err = errors.Join(err, step())
		}
		return err
	}
	home, err := os.MkdirTemp(fsutil.Real(xdg.Home()), ".qubicle-probe-")
	if err != nil {
		return c, remove, err
	}
	undo = append(undo, func() error { return os.RemoveAll(home) })
	c = trial.Canaries{Secret: home + "/secret", Outside: home + "/left", Socket: t.dir + "/socket", Token: rand.Text(), BootID: trial.BootID()}
	t.env = append(t.env, trial.CanaryVariable+"="+c.Token)

	for network, address := range map[string]string{"tcp": "127.0.0.1:0", "unix": c.Socket} {
		listener, err := net.Listen(network, address)
		if err != nil {
			return c, remove, err
		}
		undo = append(undo, listener.Close)
		if network == "tcp" {
			_, c.Port, _ = net.SplitHostPort(listener.Addr().String())
		}
		go trial.ServeToken(listener, c.Token)
	}

	process := exec.CommandContext(ctx, "sh", "-c", "read -r line", c.Token)
	process.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	input, err := process.StdinPipe()
	if err == nil {
		err = process.Start()
	}
	if err != nil {
		return c, remove, err
	}
	undo = append(undo, func() error {
		input.Close()
		_ = process.Wait() // read fails at the end of its input
		return nil
	})
	return c, remove, os.WriteFile(c.Secret, []byte(c.Token), 0o600)
}
