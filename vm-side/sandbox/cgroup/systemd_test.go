package cgroup

import (
	"bufio"
	"fmt"
	"os"
	"os/exec"
	"reflect"
	"strings"
	"testing"

	"github.com/godbus/dbus/v5"
)

// startBus starts a private dbus-daemon, makes it the session bus, and returns its address.
func startBus(t *testing.T) string {
	dir := t.TempDir()
	address := "unix:path=" + dbus.EscapeBusAddressValue(dir+"/bus")
	config := `<busconfig><listen>` + address + `</listen><policy context="default">
		<allow send_destination="*"/><allow receive_sender="*"/><allow own="*"/></policy></busconfig>`
	if err := os.WriteFile(dir+"/conf", []byte(config), 0o600); err != nil {
		t.Fatal(err)
	}
	daemon := exec.CommandContext(t.Context(), "dbus-daemon", "--config-file="+dir+"/conf", "--print-address")
	stdout, err := daemon.StdoutPipe()
	if err == nil {
		err = daemon.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = daemon.Wait() }) // the end of the test's context kills it
	if _, err := bufio.NewReader(stdout).ReadString('\n'); err != nil {
		t.Fatalf("dbus-daemon did not start: %v", err)
	}
	t.Setenv("XDG_RUNTIME_DIR", dir)
	t.Setenv("DBUS_SESSION_BUS_ADDRESS", "")
	return address
}

// fakeSystemd rejects every call that sets the property reject. It returns a function
// that describes the calls so far, each with its signature and the types of its values.
func fakeSystemd(t *testing.T, address, reject string) func() []string {
	conn, err := dbus.Connect(address)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	calls := make(chan string, 8)
	start := func(message dbus.Message, name, mode string, properties []property, aux []auxiliaryUnit) (dbus.ObjectPath, *dbus.Error) {
		call := fmt.Sprintf("%v %s %s aux=%d", message.Headers[dbus.FieldSignature].Value(), name, mode, len(aux))
		var refusal *dbus.Error
		for _, p := range properties {
			call += fmt.Sprintf(" %s=%s:%v", p.Name, p.Value.Signature(), p.Value.Value())
			if p.Name == reject {
				refusal = dbus.NewError("org.freedesktop.DBus.Error.PropertyReadOnly", []any{"cannot set " + reject})
			}
		}
		calls <- call
		return "/job/1", refusal
	}
	err = conn.ExportMethodTable(map[string]any{"StartTransientUnit": start}, "/org/freedesktop/systemd1", "org.freedesktop.systemd1.Manager")
	if err != nil {
		t.Fatal(err)
	}
	if _, err := conn.RequestName("org.freedesktop.systemd1", 0); err != nil {
		t.Fatal(err)
	}
	return func() (received []string) {
		for len(calls) > 0 {
			received = append(received, <-calls)
		}
		return received
	}
}

func TestStartScope(t *testing.T) {
	const (
		head   = "ssa(sv)a(sa(sv)) qubicle-42.scope fail aux=0 PIDs=au:[42] CollectMode=s:inactive-or-failed"
		memory = " MemoryMax=t:8589934592 MemorySwapMax=t:0"
		pids   = " TasksMax=t:7"
		oom    = " OOMPolicy=s:continue"
	)
	for name, c := range map[string]struct {
		limits      Limits
		reject, err string
		calls       []string
	}{
		"both":    {Limits{Memory: 8 << 30, Pids: 7}, "", "<nil>", []string{head + memory + pids + oom}},
		"memory":  {Limits{Memory: 8 << 30}, "", "<nil>", []string{head + memory + oom}},
		"cpus":    {Limits{CPUs: 1.5}, "", "<nil>", []string{head + " CPUQuotaPerSecUSec=t:1500000" + oom}},
		"retry":   {Limits{Pids: 7}, "OOMPolicy", "<nil>", []string{head + pids + oom, head + pids}},
		"refused": {Limits{Pids: 7}, "TasksMax", "cannot start a scope: cannot set TasksMax", []string{head + pids + oom, head + pids}},
	} {
		t.Run(name, func(t *testing.T) {
			calls := fakeSystemd(t, startBus(t), c.reject)
			if err := c.limits.startScope(42); fmt.Sprint(err) != c.err {
				t.Errorf("got %v, want %s", err, c.err)
			}
			if got := calls(); !reflect.DeepEqual(got, c.calls) {
				t.Errorf("got %q, want %q", got, c.calls)
			}
		})
	}
}

func TestStartScopeWithoutSystemd(t *testing.T) {
	address := startBus(t)
	t.Setenv("XDG_RUNTIME_DIR", t.TempDir())
	for bus, want := range map[string]string{
		"":      "cannot connect to your session bus",
		address: "org.freedesktop.systemd1 was not provided",
	} {
		t.Setenv("DBUS_SESSION_BUS_ADDRESS", bus)
		if err := (Limits{Pids: 7}).startScope(42); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("bus %q: got %v, want %q", bus, err, want)
		}
	}
}
