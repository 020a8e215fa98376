package network

import (
	"crypto/x509"
	"encoding/pem"
	"io/fs"
	"os"
	"slices"
	"strconv"

	pkcs12 "software.sslmate.com/src/go-pkcs12"

	"qubicle/vm-side/sandbox/launch"
)

// systemAuthorities are patterns for the files of the authorities that a system trusts. Distributions
// keep moving their bundles, but all have OpenSSL's folder of hashed names, which takes longer to read.
var systemAuthorities = []string{
	"etc/ssl/certs/ca-certificates.crt", "etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
	"etc/ssl/certs/*.[0-9]", "etc/pki/tls/certs/*.[0-9]", "var/lib/ca-certificates/openssl/*.[0-9]", "etc/ssl/cert.pem", "etc/pki/tls/certs/ca-bundle.crt",
}

// readAuthorities returns the certificates of the first pattern that gives any.
func readAuthorities(system fs.FS) (bundle []byte) {
	for _, pattern := range systemAuthorities {
		names, _ := fs.Glob(system, pattern) // the patterns are valid
		for _, name := range names {
			content, _ := fs.ReadFile(system, name) // a link may dangle
			for block, rest := pem.Decode(content); block != nil; block, rest = pem.Decode(rest) {
				if block.Type == "CERTIFICATE" {
					bundle = append(bundle, pem.EncodeToMemory(block)...)
				}
			}
		}
		if bundle != nil {
			return bundle
		}
	}
	return nil
}

// bundleVariables each name the only bundle that some programs then read.
var bundleVariables = []string{
	"SSL_CERT_FILE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "REQUESTS_CA_BUNDLE", "PIP_CERT", "AWS_CA_BUNDLE", "CARGO_HTTP_CAINFO", "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
	"npm_config_cafile",
}

// addAuthorities makes programs trust the run's authority and those of the gateway's ca_file,
// besides the system's.
func (c *jobConfig) addAuthorities() error {
	extra := slices.Clone(c.proxy.Authorities)
	if c.proxy.Authority != nil {
		extra = append(extra, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: c.proxy.Authority.Certificate.Raw})...)
	}
	if len(extra) == 0 {
		return nil
	}
	bundle := slices.Concat(extra, readAuthorities(os.DirFS("/")))
	var entries []pkcs12.TrustStoreEntry
	for block, rest := pem.Decode(bundle); block != nil; block, rest = pem.Decode(rest) {
		entries = append(entries, pkcs12.TrustStoreEntry{Cert: &x509.Certificate{Raw: block.Bytes}, FriendlyName: strconv.Itoa(len(entries))})
	}
	store, err := pkcs12.Passwordless.EncodeTrustStoreEntries(entries, "")
	const bundlePath, extraPath, storePath = launch.ServiceDir + "/ca-bundle.pem", launch.ServiceDir + "/ca.pem", launch.ServiceDir + "/truststore.p12"
	c.file(bundlePath, string(bundle))
	c.file(extraPath, string(extra))
	c.file(storePath, string(store))
	for _, name := range bundleVariables {
		c.env(name + "=" + bundlePath)
	}
	c.env("NODE_EXTRA_CA_CERTS="+extraPath, "DENO_CERT="+extraPath)
	c.job.Proxied.JavaTrust = storePath
	return err
}
