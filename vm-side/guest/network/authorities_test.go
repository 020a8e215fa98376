package network

import (
	"testing"
	"testing/fstest"
)

func TestTheSystemsAuthoritiesAreFoundWhereverTheyAre(t *testing.T) {
	const certificate = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n"
	for _, name := range []string{"etc/ssl/certs/ca-certificates.crt", "etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", "etc/pki/tls/certs/c90bc37d.0"} {
		system := fstest.MapFS{name: {Data: []byte("# a comment\n" + certificate)}, "etc/ssl/cert.pem": {Data: []byte("none")}}
		if got := string(readAuthorities(system)); got != certificate {
			t.Errorf("%s gives %q", name, got)
		}
	}
}
