package setupcache

import (
	"io"
	"strings"
	"testing"

	"qubicle/internal/exact"
	"qubicle/qrexec-services/runproto"
	"qubicle/vm-side/git/gittest"
)

func TestStoreOpenAndDrop(t *testing.T) {
	gittest.Isolate(t)
	key, other := Key{Project: "/p"}, Key{Project: "/q"}
	_, err := key.Store(strings.NewReader("12345"), 4)
	gittest.WantError(t, err, "it is larger than")
	if key.Open() != nil {
		t.Error("an archive over the limit was stored")
	}
	for _, k := range []Key{key, other} {
		f, err := k.Store(strings.NewReader("1234"), 4)
		gittest.Must(t, err)
		f.Close()
	}
	for _, changed := range []Key{
		{Project: "/p", Subfolder: "s"}, {Project: "/p", Inputs: "tree"}, {Project: "/p", Profile: "work"}, {Project: "/p", Place: exact.List{"vm"}},
		{Project: "/p", Plan: runproto.Plan{NoSandbox: true}}, {Project: "/p", Recipe: &runproto.Recipe{}},
	} {
		if changed.Open() != nil || changed.ImageName() == key.ImageName() {
			t.Errorf("%+v gets the result of another setup", changed)
		}
	}
	if count, err := Drop("/p"); count != 1 || err != nil || key.Open() != nil {
		t.Errorf("dropped %d archives, want the project's one: %v", count, err)
	}
	f := other.Open()
	defer f.Close()
	if got, err := io.ReadAll(f); string(got) != "1234" {
		t.Errorf("the other project has %q: %v", got, err)
	}
}
