package exact

import (
	"encoding/json"
	"testing"
)

func FuzzRoundTrip(f *testing.F) {
	for _, seed := range []string{"", "plain", `"quoted"`, "caf\xe9", `"caf\xe9"`, `"\"caf\\xe9\""`, "\ufffd"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, s string) {
		data, err := json.Marshal(List{s})
		var back List
		if err != nil || json.Unmarshal(data, &back) != nil || back[0] != s {
			t.Errorf("%q became %s and then %q", s, data, back)
		}
	})
}

func TestTextIsLeftAlone(t *testing.T) {
	if data, _ := json.Marshal(String(`"é"`)); string(data) != `"\"é\""` {
		t.Errorf("got %s", data)
	}
}
