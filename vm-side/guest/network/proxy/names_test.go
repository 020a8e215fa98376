package proxy

import (
	"net/netip"
	"strconv"
	"testing"

	"golang.org/x/net/dns/dnsmessage"
)

func TestTheOldestNameLosesItsAddress(t *testing.T) {
	n := names{numbers: map[string]int{}}
	first := n.addressOf("first")
	for i := range maxNames - 1 {
		n.addressOf(strconv.Itoa(i))
	}
	if n.hostOf(first) != "first" || n.addressOf("last") != first || n.hostOf(first) != "last" || len(n.numbers) != maxNames {
		t.Errorf("%v is %s, among %d names", first, n.hostOf(first), len(n.numbers))
	}
}

func FuzzAnswer(f *testing.F) {
	f.Add([]byte("\x00\x01\x01\x00\x00\x01\x00\x00\x00\x00\x00\x00\x07example\x03com\x00\x00\x01\x00\x01"))
	f.Fuzz(func(t *testing.T, query []byte) {
		n := names{numbers: map[string]int{}}
		var response dnsmessage.Message
		if response.Unpack(n.answer(query)) != nil {
			return
		}
		for _, answer := range response.Answers {
			if address := netip.AddrFrom4(answer.Body.(*dnsmessage.AResource).A); !madeUp.Contains(address) && !address.IsLoopback() {
				t.Errorf("it answered %s", address)
			}
		}
	})
}
