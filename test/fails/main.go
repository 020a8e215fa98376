// This program lets a test's shell script expect one particular failure:
//
//	fails STATUS PATTERN PROGRAM [ARG...]
//
// It succeeds only if the program exits with STATUS and its stderr matches the
// regular expression PATTERN. The program's input and output pass through.
//
// Use it in place of "! PROGRAM", which accepts any failure, and which does not
// stop a script under "sh -e" even if the program succeeds.
package main

import (
	"bytes"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"strconv"
)

func main() {
	if len(os.Args) < 4 || os.Args[2] == "" {
		fmt.Fprintln(os.Stderr, "usage: fails STATUS PATTERN PROGRAM [ARG...]")
		os.Exit(2)
	}
	command := os.Args[3:]
	err := expect(os.Args[1], regexp.MustCompile("(?m)"+os.Args[2]), command)
	if err != nil {
		fmt.Fprintf(os.Stderr, "fails: %q: %v\n", command, err)
		os.Exit(1)
	}
}

func expect(status string, pattern *regexp.Regexp, command []string) error {
	var stderr bytes.Buffer
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, io.MultiWriter(&stderr, os.Stderr)
	err := cmd.Run()
	switch {
	case cmd.ProcessState == nil: // it did not start
		return err
	case strconv.Itoa(cmd.ProcessState.ExitCode()) != status:
		return fmt.Errorf("%s, want status %s", cmd.ProcessState, status)
	case !pattern.Match(stderr.Bytes()):
		return fmt.Errorf("stderr does not match %q", pattern)
	}
	return nil
}
