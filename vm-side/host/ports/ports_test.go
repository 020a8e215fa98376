package ports

import (
	"net/netip"
	"testing"

	"qubicle/vm-side/git/gittest"
)

func TestParse(t *testing.T) {
	for text, want := range map[string]Forward{"3000": {Guest: 3000}, "8080:3000": {8080, 3000}} {
		if got, err := Parse(text); got != want || err != nil {
			t.Errorf("%s: got %v, %v", text, got, err)
		}
	}
	for _, text := range []string{"", "0", "65536", "0.0.0.0:80:80", "1:2:3", "80:", "http"} {
		_, err := Parse(text)
		gittest.WantError(t, err, "is not [HOSTPORT:]GUESTPORT")
	}
}

func TestARunNeverGetsTheUsualLoopbackAddress(t *testing.T) {
	for _, id := range []string{"00000000", "fe00fe00", "ffffffff"} {
		if address := netip.MustParseAddr(ownAddress(id)); !address.IsLoopback() || address.As4()[1] == 0 {
			t.Errorf("%s gets %s", id, address)
		}
	}
}
