package dom0

import (
	"cmp"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"

	"qubicle/test/harness"
)

// mockQube is a qube as the stand-in for qubesd knows it. A property that is not
// in Properties does not exist, and one that begins with * is at its default.
type mockQube struct {
	Type       string
	Tags       []string
	State      string
	Template   bool
	Properties map[string]string
	Features   map[string]string
	Volumes    map[string]string // the settings that differ from a new qube's, by volume
	Devices    map[string]string // by CLASS.Assigned or CLASS.Attached
	Raises     map[string]string // the exception for a method
}

type mockQubes map[string]*mockQube

func init() { harness.Helpers["qubesd-query"] = fakeQubesdQuery }

// fakeQubesdQuery answers as qubesd-query does, from and to the file $QUBES.
func fakeQubesdQuery(args []string) error {
	flags := flag.NewFlagSet("qubesd-query", flag.ContinueOnError)
	empty, socket := flags.Bool("e", false, ""), flags.String("c", "/var/run/qubesd.sock", "")
	if err := flags.Parse(args); err != nil || flags.NArg() != 4 || flags.Arg(0) != "dom0" {
		return fmt.Errorf("bad arguments: %q", args)
	}
	method := flags.Arg(1)
	if strings.HasPrefix(method, "internal.") != (*socket == "/var/run/qubesd.internal.sock") {
		return errors.New("wrong socket")
	}
	var qubes mockQubes
	data, err := os.ReadFile(os.Getenv("QUBES"))
	err = errors.Join(err, json.Unmarshal(data, &qubes))
	if err != nil {
		return err
	}
	var payload []byte
	if !*empty {
		payload, _ = io.ReadAll(os.Stdin)
	}
	if answer, exception := qubes.answer(method, flags.Arg(2), flags.Arg(3), string(payload)); exception != "" {
		fmt.Printf("2\x00%s\x00\x00it failed\x00", exception)
	} else {
		fmt.Print("0\x00", answer)
	}
	data, err = json.Marshal(qubes)
	return errors.Join(err, os.WriteFile(os.Getenv("QUBES"), data, 0o600))
}

func (qubes mockQubes) answer(method, name, argument, payload string) (answer, exception string) {
	q := qubes[name]
	if q == nil {
		return "", "QubesVMNotFoundError"
	}
	if q.Raises[method] != "" {
		return "", q.Raises[method]
	}
	switch method {
	case "internal.GetSystemInfo":
		return qubes.systemInfo(), ""
	case "admin.deviceclass.List":
		return "block\npci\nusb\n", ""
	case "admin.vm.property.Get", "admin.property.Get":
		value, found := q.Properties[argument]
		if !found {
			return "", "QubesNoSuchPropertyError"
		}
		kind := cmp.Or(map[string]string{"is_preload": "str", "start_time": "str"}[argument], "vm")
		if value, isDefault := strings.CutPrefix(value, "*"); isDefault {
			return "default=True type=" + kind + " " + value, ""
		}
		return "default=False type=" + kind + " " + value, ""
	case "admin.vm.volume.Info":
		lines := "pool=vm-pool\nvid=x\nsize=1\nusage=0\nrw=True\nsource=\npath=/dev/x\nsave_on_stop=False\nsnap_on_start=False\nrevisions_to_keep=0\nephemeral=False\nis_outdated=False\n"
		if key, _, found := strings.Cut(q.Volumes[argument], "="); found {
			lines = regexp.MustCompile("(?m)^"+key+"=.*").ReplaceAllString(lines, q.Volumes[argument])
		}
		return lines, ""
	case "admin.vm.feature.Get":
		if value, found := q.Features[argument]; found {
			return value, ""
		}
		return "", "QubesFeatureNotFoundError"
	case "admin.vm.feature.Set":
		q.Features[argument] = payload
		return "", ""
	case "admin.vm.Kill":
		delete(qubes, name)
		return "", ""
	}
	if list, found := strings.CutPrefix(method, "admin.vm.device."); found {
		return q.Devices[list], ""
	}
	return "", "ProtocolError"
}

func (qubes mockQubes) systemInfo() string {
	domains := map[string]any{}
	for name, q := range qubes {
		var next any
		if template := strings.TrimPrefix(q.Properties["default_dispvm"], "*"); template != "" {
			next = template
		}
		domains[name] = map[string]any{
			"type": q.Type, "tags": q.Tags, "power_state": q.State, "template_for_dispvms": q.Template, "default_dispvm": next, "internal": nil,
		}
	}
	data, _ := json.Marshal(map[string]any{"domains": domains})
	return string(data)
}
