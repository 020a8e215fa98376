package cgroup

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/godbus/dbus/v5"

	"qubicle/internal/fsutil"
	"qubicle/internal/untrusted"
)

const (
	systemdName    = "org.freedesktop.systemd1"
	systemdPath    = "/org/freedesktop/systemd1"
	systemdManager = systemdName + ".Manager"

	// busTimeout is how long the bus and systemd may take to reply. It is the usual
	// timeout of a D-Bus call.
	busTimeout = 25 * time.Second
	// scopeTimeout is how long systemd may take to move the process after it has
	// accepted the request.
	scopeTimeout = 5 * time.Second
)

// property is one setting of a systemd unit, with the D-Bus type (sv).
type property struct {
	Name  string
	Value dbus.Variant
}

// auxiliaryUnit is the element type of the last argument of StartTransientUnit. That
// list is always empty, but its type is part of the call's signature.
type auxiliaryUnit struct {
	Name       string
	Properties []property
}

// inScope moves the process into a new scope of the user's systemd, and waits until
// the kernel shows the limits.
func (l Limits) inScope(pid int) error {
	if !fsutil.Exists(root + "/cgroup.controllers") {
		return errors.New("it delegates limits only on cgroup v2")
	}
	if err := l.startScope(pid); err != nil {
		return err
	}
	for deadline := time.Now().Add(scopeTimeout); ; time.Sleep(2 * time.Millisecond) {
		dir, _, _ := locate(pid, "pids")
		if strings.HasPrefix(filepath.Base(dir), prefix) && l.verify(pid) == nil || time.Now().After(deadline) {
			return l.verify(pid)
		}
	}
}

// startScope calls StartTransientUnit, which returns before systemd has moved the process.
func (l Limits) startScope(pid int) error {
	ctx, cancel := context.WithTimeout(context.Background(), busTimeout)
	defer cancel()
	conn, err := dbus.Connect(sessionBusAddress(), dbus.WithContext(ctx))
	if err != nil {
		return fmt.Errorf("cannot connect to your session bus: %w", cmp.Or(ctx.Err(), err))
	}
	defer conn.Close()
	start := func(properties []property) error {
		return conn.Object(systemdName, systemdPath).CallWithContext(ctx, systemdManager+".StartTransientUnit", 0,
			fmt.Sprintf("%s%d.scope", prefix, pid), "fail", properties, []auxiliaryUnit{}).Err
	}
	// Since version 253, systemd stops a whole scope when the kernel kills one of its
	// processes for lack of memory. Earlier versions reject the property that turns this off.
	if start(append(l.properties(pid), property{"OOMPolicy", dbus.MakeVariant("continue")})) == nil {
		return nil
	}
	if err := start(l.properties(pid)); err != nil {
		return fmt.Errorf("cannot start a scope: %s", untrusted.Line(err.Error()))
	}
	return nil
}

// sessionBusAddress always returns an address. Without one, the library would start
// a new bus, on which there is no systemd.
func sessionBusAddress() string {
	runtimeDir := cmp.Or(os.Getenv("XDG_RUNTIME_DIR"), fmt.Sprintf("/run/user/%d", os.Getuid()))
	return cmp.Or(os.Getenv("DBUS_SESSION_BUS_ADDRESS"), "unix:path="+dbus.EscapeBusAddressValue(runtimeDir+"/bus"))
}

func (l Limits) properties(pid int) []property {
	properties := []property{
		{"PIDs", dbus.MakeVariant([]uint32{uint32(pid)})},
		{"CollectMode", dbus.MakeVariant("inactive-or-failed")},
	}
	if l.Memory > 0 {
		properties = append(properties,
			property{"MemoryMax", dbus.MakeVariant(uint64(l.Memory))},
			property{"MemorySwapMax", dbus.MakeVariant(uint64(0))})
	}
	if l.Pids > 0 {
		properties = append(properties, property{"TasksMax", dbus.MakeVariant(uint64(l.Pids))})
	}
	if l.CPUs > 0 {
		properties = append(properties, property{"CPUQuotaPerSecUSec", dbus.MakeVariant(uint64(l.cpuQuota()) * (1e6 / cpuPeriod))})
	}
	return properties
}
