package broker

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"qubicle/internal/config"
	"qubicle/internal/fsutil"
	"qubicle/internal/process"
	"qubicle/internal/version"
	"qubicle/internal/xdg"
	"qubicle/qrexec-services/dial"
	"qubicle/qrexec-services/gatewayproto"
	"qubicle/qrexec-services/provider"
	"qubicle/qrexec-services/qrexec"
	"qubicle/vm-side/programs"
	"qubicle/vm-side/sandbox"
)

// startConfined starts qubicle-gateway in a sandbox, and returns it with its control socket. It has
// this machine's network and the keys of one profile. It has no project, no run and no audit log.
func startConfined(profile config.Profile, apis []string) (*dial.Client, *os.File, error) {
	program, err := programs.Find(programs.Gateway)
	if err != nil {
		return nil, nil, err
	}
	view, err := gatewayView(profile)
	if err != nil {
		return nil, nil, err
	}
	env := append(gatewayEnv(profile.Gateway, apis), showCertificates(&view)...)
	control, theirs, err := sandbox.SocketPair(unix.SOCK_STREAM)
	if err != nil {
		return nil, nil, err
	}
	defer theirs.Close()
	cmd, err := view.NetworkedCommand(theirs, program, gatewayproto.LocalCommand, version.Version)
	if err != nil {
		return nil, nil, errors.Join(err, control.Close())
	}
	defer cmd.ExtraFiles[1].Close()
	cmd.Env = env
	client, err := dial.Child(cmd, qrexec.Call{})
	if err != nil {
		return nil, nil, errors.Join(err, control.Close())
	}
	return client, control, nil
}

// gatewayEnv has the variables of the APIs whose keys come from the environment.
func gatewayEnv(settings config.Gateway, apis []string) []string {
	var names []string
	for _, api := range apis {
		if !settings.API[api].HasOwnKey() {
			exported := provider.FindExported(api, os.Getenv)
			names = append(names, exported.KeyVariable, exported.URLVariable)
		}
	}
	return append(process.EnvOnly(os.Environ(), names...), "HOME="+xdg.Home(), "XDG_STATE_HOME="+filepath.Dir(xdg.State()))
}

func gatewayView(profile config.Profile) (view sandbox.View, err error) {
	settings := profile.Gateway
	folders := map[string]string{}
	if slices.ContainsFunc(settings.Git, func(rule config.GitRule) bool { return len(rule.Push) > 0 }) {
		folders["pushes"] = "pushes"
	}
	for _, api := range settings.API {
		if api.Login != "" {
			folders["logins"] = "logins"
		}
		if api.MaxRequests+api.MaxTokens+api.MaxTokensPerDay != 0 { // our other locks must stay out of its reach
			folders["budgets"], folders["budget-locks"] = "budgets", filepath.Base(xdg.Locks())
		}
	}
	for source, target := range folders {
		source = filepath.Join(xdg.State(), source)
		err = errors.Join(err, os.MkdirAll(source, 0o700))
		view.Add(sandbox.Writable, source, filepath.Join(xdg.State(), target))
	}
	own := map[string]bool{}
	for _, file := range append(settings.KeyFiles(), settings.CAFile) {
		path := xdg.Expand(string(file))
		if _, statErr := os.Stat(path); errors.Is(statErr, fs.ErrPermission) { // the gateway reports one that is missing
			err = errors.Join(err, statErr)
		} else if filepath.IsAbs(path) {
			view.ShowFile(path)
			own[fsutil.Real(path)] = true
		}
	}
	for _, secret := range profile.Secrets {
		if path := xdg.Expand(string(secret)); !own[fsutil.Real(path)] {
			view.HideFile(path)
		}
	}
	for _, file := range systemFiles {
		view.ShowFile(file)
	}
	// A network manager replaces that file whenever the machine joins another network.
	if dir := filepath.Dir(fsutil.Real(systemFiles[0])); strings.HasPrefix(dir, "/run/") {
		view.Add(sandbox.ReadOnly, dir, dir)
	}
	return view, err
}

// showCertificates shows the files that SSL_CERT_FILE and SSL_CERT_DIR lead to, and returns those
// variables as the gateway needs them.
func showCertificates(view *sandbox.View) (env []string) {
	const inside = "/run/certificates"
	show := func(path, target string) {
		if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() {
			absolute, _ := filepath.Abs(path)
			view.Add(sandbox.ReadOnly, fsutil.Real(absolute), target)
		}
	}
	if file := os.Getenv("SSL_CERT_FILE"); file != "" {
		show(file, inside+".pem")
		env = append(env, "SSL_CERT_FILE="+inside+".pem")
	}
	dirs := filepath.SplitList(os.Getenv("SSL_CERT_DIR"))
	for i, dir := range dirs {
		if dir == "/etc/ssl/certs" { // which is shown as it is
			continue
		}
		entries, _ := os.ReadDir(dir)
		dirs[i] = fmt.Sprint(inside, "/", i)
		for _, entry := range entries {
			show(filepath.Join(dir, entry.Name()), filepath.Join(dirs[i], entry.Name()))
		}
	}
	return append(env, "SSL_CERT_DIR="+strings.Join(dirs, ":"))
}

// systemFiles are read by Go's resolver and its TLS, and may be links that lead out of the system.
var systemFiles = []string{"/etc/resolv.conf", "/etc/hosts", "/etc/ssl/certs", "/etc/ssl/ca-bundle.pem"}
