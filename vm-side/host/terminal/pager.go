package terminal

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
)

// Page shows what write produces through the user's pager, or directly if
// there is none or wanted is false.
func Page(wanted bool, write func(io.Writer) error) error {
	pager, chosen := os.LookupEnv("PAGER")
	if _, err := exec.LookPath("less"); !chosen && err == nil {
		pager = "less"
	}
	if !wanted || pager == "" {
		return write(os.Stdout)
	}
	cmd := exec.Command("/bin/sh", "-c", pager) // PAGER is a shell line by convention
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	// Pass colours; and unless the user has chosen, quit if it all fits the screen.
	options, set := os.LookupEnv("LESS")
	if !set {
		options = "-FX"
	}
	cmd.Env = append(os.Environ(), "LESS=-R "+options)
	input, err := cmd.StdinPipe()
	if err != nil {
		return err
	}
	signal.Notify(make(chan os.Signal, 1), os.Interrupt) // Ctrl-C is the pager's
	if err := cmd.Start(); err != nil {
		return err
	}
	err = write(input)
	input.Close()
	if waitErr := cmd.Wait(); waitErr != nil && cmd.ProcessState.ExitCode() == 127 {
		return fmt.Errorf("cannot start the pager %q: set PAGER, or use --no-pager", pager)
	}
	return err
}

// Run runs a program of the user's own with this process's streams.
func Run(cmd *exec.Cmd) error {
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	return cmd.Run()
}
