// Package qubesd asks Qubes' management daemon, through its own qubesd-query.
package qubesd

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"time"

	"qubicle/internal/failure"
	"qubicle/policy"
)

const (
	internalSocket = "/var/run/qubesd.internal.sock"
	queryTimeout   = time.Minute // a kill waits until the qube's volumes are removed
)

// Exception is qubesd's refusal of a call.
type Exception struct{ Type, Message string }

func (e *Exception) Error() string { return e.Type + ": " + e.Message }

func isException(err error, types ...string) bool {
	e, ok := errors.AsType[*Exception](err)
	return ok && slices.Contains(types, e.Type)
}

// Gone reports whether err only means that the qube has ended, which a disposable may do at any
// time.
func Gone(err error) bool { return isException(err, "QubesVMNotFoundError", "QubesVMNotStartedError") }

// query runs qubesd-query. Tests replace it, to give the parsers any reply.
var query = func(args []string, payload string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(context.Background(), queryTimeout)
	defer cancel()
	cmd := exec.CommandContext(ctx, "qubesd-query", args...)
	cmd.Stdin = strings.NewReader(payload)
	return cmd.Output()
}

func call(method, qube, argument, payload string) (string, error) {
	args := []string{"--", "dom0", method, qube, argument}
	if strings.HasPrefix(method, "internal.") {
		args = append([]string{"-c", internalSocket}, args...)
	}
	if payload == "" {
		args = append([]string{"-e"}, args...)
	}
	out, err := query(args, payload)
	if answer, ok := strings.CutPrefix(string(out), "0\x00"); ok && err == nil {
		return answer, nil
	}
	// An exception is 2, its type, a traceback and its message.
	if fields := strings.Split(string(out), "\x00"); len(fields) > 3 && fields[0] == "2" {
		return "", fmt.Errorf("%s on %s: %w", method, qube, &Exception{fields[1], fields[3]})
	}
	if err == nil {
		err = errors.New("no answer")
	}
	return "", failure.Hint(fmt.Errorf("cannot ask qubesd for %s on %s: %w", method, qube, err),
		"run this in dom0, as root or in the group qubes, and see systemctl status qubesd")
}

// System returns the qubes as qrexec policy sees them.
func System() (policy.System, error) {
	answer, err := call("internal.GetSystemInfo", "dom0", "", "")
	if err != nil {
		return nil, err
	}
	return policy.ParseSystem([]byte(answer))
}

// Property is a qube's setting. None is the empty Value.
type Property struct {
	Value   string
	Default bool // it was never set, so Value is inherited
}

// Get reads a property.
func Get(qube, name string) (Property, error) { return get("admin.vm.property.Get", qube, name) }

// Global reads a property of the whole system.
func Global(name string) (Property, error) { return get("admin.property.Get", "dom0", name) }

func get(method, qube, name string) (Property, error) {
	answer, err := call(method, qube, name, "")
	if err != nil {
		return Property{}, err
	}
	fields := strings.SplitN(answer, " ", 3)
	if len(fields) != 3 || fields[0] != "default=True" && fields[0] != "default=False" {
		return Property{}, fmt.Errorf("cannot read %s of %s from qubesd's answer %q", name, qube, answer)
	}
	return Property{fields[2], fields[0] == "default=True"}, nil
}

// Preloaded reports whether a disposable is still waiting for its first use.
func Preloaded(qube string) (bool, error) {
	p, err := Get(qube, "is_preload")
	if isException(err, "QubesNoSuchPropertyError") { // before Qubes 4.3
		return false, nil
	}
	return p.Value == "True", err
}

// Feature reads a feature. One that is not set is empty.
func Feature(qube, name string) (string, error) {
	value, err := call("admin.vm.feature.Get", qube, name, "")
	if isException(err, "QubesFeatureNotFoundError") {
		return "", nil
	}
	return value, err
}

// SetFeature sets a feature.
func SetFeature(qube, name, value string) error {
	_, err := call("admin.vm.feature.Set", qube, name, value)
	return err
}

// VolumeHas reports whether a qube's volume has a setting, such as "rw=False".
func VolumeHas(qube, volume, setting string) (bool, error) {
	answer, err := call("admin.vm.volume.Info", qube, volume, "")
	return slices.Contains(strings.Split(answer, "\n"), setting), err
}

// Kill stops a qube at once, without a clean shutdown.
func Kill(qube string) error {
	_, err := call("admin.vm.Kill", qube, "", "")
	return err
}

// Device is one that a qube has, or will get when it starts.
type Device struct {
	Class, ID string
	Assigned  bool // and not merely attached
}

// Devices returns a qube's devices of every class.
func Devices(qube string) ([]Device, error) {
	classes, err := call("admin.deviceclass.List", "dom0", "", "")
	if err != nil {
		return nil, err
	}
	var devices []Device
	for class := range strings.FieldsSeq(classes) {
		for _, list := range []string{"Assigned", "Attached"} {
			answer, err := call("admin.vm.device."+class+"."+list, qube, "", "")
			if err != nil {
				return nil, err
			}
			for line := range strings.Lines(answer) {
				id, _, _ := strings.Cut(strings.TrimSpace(line), " ")
				devices = append(devices, Device{class, strings.Replace(id, "+", ":", 1), list == "Assigned"})
			}
		}
	}
	return devices, nil
}
