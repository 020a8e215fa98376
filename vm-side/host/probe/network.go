package probe

import (
	"context"
	"fmt"
	"os"
	"strings"

	"qubicle/internal/config"
	"qubicle/qrexec-services/hosts"
	"qubicle/vm-side/host/backend"
	"qubicle/vm-side/host/broker"
	"qubicle/vm-side/host/propose"
	"qubicle/vm-side/host/settings"
)

// checkGateway looks at the profile's gateway table, and at the variables that suggest a company's proxy.
func checkGateway(ctx context.Context, profile config.Profile) (checks []Check) {
	gateway, table := profile.Gateway, fmt.Sprintf("[profile.%s.gateway]", profile.Name)
	add := func(name string, ok bool, format string, args ...any) {
		checks = append(checks, Check{Name: name, OK: ok, Detail: fmt.Sprintf(format, args...)})
	}
	if name, value := firstSet("HTTPS_PROXY", "https_proxy", "ALL_PROXY", "all_proxy"); name != "" && gateway.UpstreamProxy == "" {
		add("proxy", false, "%s is set, and the gateway does not read it; under %s, add\n%s", name, table, suggestProxy(value))
	}
	if name, value := firstSet("CURL_CA_BUNDLE", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE"); name != "" && gateway.CAFile == "" {
		add("ca_file", false, "%s is set, and guests do not get it; under %s, add\nca_file = %q", name, table, value)
	}
	warnings, err := broker.Warnings(profile)
	if err != nil {
		return append(checks, Check{Name: "gateway", Detail: err.Error(), Needed: !backend.Choose(profile).OtherQubes})
	}
	for _, warning := range warnings {
		add("gateway", false, "%s", warning)
	}
	if entries, tables := propose.AllowedRegistries(ctx, profile); entries != nil {
		add("registry", false, "your tools install from %s, and an allowed registry also takes uploads; take that out of allow, and add%s", strings.Join(entries, ", "), strings.TrimRight(tables, "\n"))
	}
	for _, rule := range gateway.Git {
		detail := "the agent can fetch the whole history of " + rule.Repo
		if len(rule.Push) > 0 {
			detail += fmt.Sprintf("\nit can push to %s, which skips your review and can run its code in the forge's CI", strings.Join(rule.Push, ", "))
		}
		if rule.Overwrite {
			detail += "\nit can erase other people's commits on those branches"
		}
		if rule.KeyFile != "" {
			detail += "\nthe token should be for this repository only, with no right to change workflows, read secrets, administer or bypass branch protection"
		}
		add("git rule", true, "%s", detail)
	}
	return checks
}

func firstSet(names ...string) (name, value string) {
	for _, name := range names {
		if value := os.Getenv(name); value != "" {
			return name, value
		}
	}
	return "", ""
}

// suggestProxy leaves a password out.
func suggestProxy(address string) string {
	scheme, rest, hasScheme := strings.Cut(address, "://")
	if !hasScheme {
		scheme, rest = "http", address
	}
	at := strings.LastIndexByte(rest, '@')
	lines := fmt.Sprintf("upstream_proxy = %q", scheme+"://"+strings.TrimSuffix(rest[at+1:], "/"))
	if at >= 0 {
		lines += "\nproxy_key_file = \"~/.config/qubicle/proxy.key\"    # with USER:PASSWORD in it"
	}
	_, exceptions := firstSet("NO_PROXY", "no_proxy")
	var direct []string
	for _, entry := range strings.FieldsFunc(exceptions, func(r rune) bool { return r == ',' || r == ' ' }) {
		if strings.HasPrefix(entry, ".") {
			entry = "*" + entry
		}
		if _, err := hosts.ParseRule(entry); err == nil && !(hosts.Destination{Host: entry}).IsLoopback() {
			direct = append(direct, entry)
		}
	}
	if direct != nil {
		lines += "\ndirect = " + settings.Inline(direct)
	}
	return lines
}
