package qubesd

import (
	"encoding/json"
	"errors"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"qubicle/policy"
)

// FuzzReplies gives the same text to every parser of qubesd's replies.
func FuzzReplies(f *testing.F) {
	for _, seed := range []string{
		"", "0", "0\x00", "00\x00", "1\x00event\x00", "0\x00default=True type=vm sys-net",
		"2\x00QubesVMNotFoundError\x00\x00no such domain\x00", "2\x00QubesVMNotFoundError\x00", "2\x00QubesException\x00trace\x00failed\x00",
		"default=False type=vm ", "default=True type=str two words\n", "default=true type=bool True", "default=False type=vm",
		"dom0+00_19.0:* mode='required'\nsys-usb+2-1+a\n", "\n",
		`{"domains": {"work": {"type": "AppVM", "tags": ["a"], "default_dispvm": null, "internal": "1"}}}`, `{"domains": {}}`, `{"domains": 1}`,
	} {
		f.Add(seed)
	}
	original := query
	f.Cleanup(func() { query = original })
	f.Fuzz(func(t *testing.T, text string) {
		checkEnvelope(t, text)
		checkProperty(t, text)
		checkDevices(t, text)
		checkSystem(t, text)
	})
}

// replyWith makes qubesd-query print reply and end with err, whatever it is asked.
func replyWith(reply string, err error) {
	query = func([]string, string) ([]byte, error) { return []byte(reply), err }
}

var exceptionForm = regexp.MustCompile(`^2\x00([^\x00]*)\x00[^\x00]*\x00([^\x00]*)`)

func checkEnvelope(t *testing.T, text string) {
	replyWith(text, nil)
	answer, err := call("admin.vm.feature.Get", "work", "name", "")
	if (err == nil) != strings.HasPrefix(text, "0\x00") || err != nil && answer != "" {
		t.Errorf("the reply %q gave %q, %v", text, answer, err)
	}

	var want *Exception
	match := exceptionForm.FindStringSubmatch(text)
	if match != nil {
		want = &Exception{Type: match[1], Message: match[2]}
	}
	got, _ := errors.AsType[*Exception](err)
	if !reflect.DeepEqual(got, want) {
		t.Errorf("the reply %q gave the exception %v, want %v", text, got, want)
	}
	// Callers ignore a qube that is gone, so no other error may look like that.
	if Gone(err) != (want != nil && (want.Type == "QubesVMNotFoundError" || want.Type == "QubesVMNotStartedError")) {
		t.Errorf("Gone is %t for the reply %q", Gone(err), text)
	}

	replyWith("0\x00"+text, nil)
	answer, err = call("admin.vm.feature.Get", "work", "name", "")
	if err != nil || answer != text {
		t.Errorf("the answer %q came back as %q, %v", text, answer, err)
	}
	killed := errors.New("killed")
	replyWith("0\x00"+text, killed)
	answer, err = call("admin.vm.feature.Get", "work", "name", "")
	if !errors.Is(err, killed) || answer != "" {
		t.Errorf("the answer %q of a failed qubesd-query gave %q, %v", text, answer, err)
	}
}

var propertyForm = regexp.MustCompile(`(?s)^default=(True|False) [^ ]* (.*)$`)

func checkProperty(t *testing.T, text string) {
	replyWith("0\x00"+text, nil)
	got, err := Get("work", "netvm")
	match := propertyForm.FindStringSubmatch(text)
	switch {
	case match == nil:
		// The empty value would mean that the qube has no netvm.
		if err == nil || !strings.Contains(err.Error(), "cannot read netvm of work") {
			t.Errorf("the malformed property %q gave %+v, %v", text, got, err)
		}
	case err != nil || got != Property{Value: match[2], Default: match[1] == "True"}:
		t.Errorf("the property %q gave %+v, %v", text, got, err)
	}

	for prefix, isDefault := range map[string]bool{"default=True type=str ": true, "default=False type=str ": false} {
		replyWith("0\x00"+prefix+text, nil)
		got, err = Get("work", "netvm")
		if err != nil || got != (Property{Value: text, Default: isDefault}) {
			t.Errorf("the property %q gave %+v, %v", prefix+text, got, err)
		}
	}
}

// checkDevices requires one device for each line, however odd the line is. A
// dropped line would hide a device from qubicle-dom0 check.
func checkDevices(t *testing.T, text string) {
	lines := strings.Count(text, "\n")
	if text != "" && !strings.HasSuffix(text, "\n") {
		lines++
	}
	query = func(args []string, _ string) ([]byte, error) {
		switch {
		case slices.Contains(args, "admin.deviceclass.List"):
			return []byte("0\x00pci\nusb\n"), nil
		case slices.Contains(args, "admin.vm.device.usb.Assigned"):
			return []byte("0\x00sys-usb+2-1+a:* mode='manual'\n" + text), nil
		}
		return []byte("0\x00"), nil
	}
	devices, err := Devices("work")
	if err != nil || len(devices) != 1+lines || devices[0].ID != "sys-usb:2-1+a:*" {
		t.Errorf("one device and then the list %q gave %+v, %v", text, devices, err)
	}
	for _, device := range devices {
		if device.Class != "usb" || !device.Assigned || strings.ContainsAny(device.ID, " \n") {
			t.Errorf("the list %q gave the device %+v", text, device)
		}
	}
}

func checkSystem(t *testing.T, text string) {
	replyWith("0\x00"+text, nil)
	system, err := System()
	if err != nil {
		if system != nil {
			t.Errorf("%q gave both %v and %v", text, system, err)
		}
		return
	}
	// Every promise would hold for a system with no qubes.
	if len(system) == 0 || !json.Valid([]byte(text)) {
		t.Errorf("%q was accepted as %v", text, system)
	}
	encoded, err := json.Marshal(map[string]policy.System{"domains": system})
	if err != nil {
		t.Fatal(err)
	}
	again, err := policy.ParseSystem(encoded)
	if err != nil || !reflect.DeepEqual(again, system) {
		t.Errorf("%+v came back as %+v, %v", system, again, err)
	}
}
