package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"slices"

	"qubicle/internal/failure"
	"qubicle/internal/syntax"
	"qubicle/internal/untrusted"
	"qubicle/split-ssh/vault"
	"qubicle/split-ssh/vaultconfig"
)

// keys prints TOML that can be appended to the configuration as it is.
func keys(args []string) error {
	flags := flag.NewFlagSet("qubicle-vault keys", flag.ExitOnError)
	name := flags.String("profile", syntax.DefaultProfile, "the profile whose agent is asked")
	asJSON := flags.Bool("json", false, "print JSON")
	if err := flags.Parse(args); err != nil || flags.NArg() > 0 {
		return failure.WithStatus(2, errors.New("keys takes no argument"))
	}
	profile, err := vaultconfig.Load(*name)
	if err != nil {
		return err
	}
	sshKeys, sshErr := vault.SSHKeys(context.Background(), profile.Vault)
	pgpKeys, pgpErr := vault.OpenPGPKeys(context.Background())
	if errors.Is(pgpErr, exec.ErrNotFound) {
		pgpErr = nil
	}
	all := slices.Concat(sshKeys, pgpKeys)
	if err := errors.Join(sshErr, pgpErr); len(all) == 0 {
		return errors.Join(errors.New("there are no keys: add one with ssh-add or gpg"), err)
	} else if err != nil {
		printError(err.Error())
	}
	if *asJSON {
		return untrusted.PrintJSON(os.Stdout, all)
	}
	done := map[vaultconfig.Fingerprint]bool{} // a certificate has its key's fingerprint
	for _, rule := range profile.Vault.Rules {
		done[rule.Key] = true
	}
	for _, key := range all {
		fmt.Printf("\n# %s\n", untrusted.Line(key.Comment))
		if done[key.Fingerprint] {
			fmt.Printf("# %s already has a rule\n", key.Fingerprint)
			continue
		}
		done[key.Fingerprint] = true
		uses := `"commit", "tag"`
		if key.Fingerprint.IsSSH() {
			uses += `, "login"`
		}
		fmt.Printf("[[profile.%s.vault.rule]]\nkey = %q\nuse = [%s]\naction = \"ask\"\n", profile.Name, key.Fingerprint, uses)
	}
	return nil
}
