package main

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"qubicle/internal/config"
	"qubicle/internal/untrusted"
	"qubicle/vm-side/host/probe"
	"qubicle/vm-side/host/terminal"
)

func probeCommand() *cobra.Command {
	var layers []string
	var asJSON bool
	cmd := onProfile(&cobra.Command{
		Use:   "probe",
		Short: "Measure what each layer lets through",
		Long: `Try a set of attacks from inside each available layer, against canaries that the
probe sets up itself. It touches no real secret and no other machine.

The exit status is 1 if a layer lets through what it promises to stop, or if the
control, which has no walls, finds a vector closed.`,
		Example: "  qubicle probe\n  qubicle probe --layer sandbox --json",
	}, func(cmd *cobra.Command, profile config.Profile) error {
		for _, layer := range layers {
			if !slices.Contains(probe.Layers(), layer) {
				return fmt.Errorf("%q is not a layer: the choices are %s", layer, strings.Join(probe.Layers(), ", "))
			}
		}
		ctx, release := terminal.UntilSignal(terminal.CatchSignals())
		defer release()
		bench, err := probe.NewTester(profile)
		if err != nil {
			return err
		}
		defer bench.Close()
		columns, err := bench.Measure(ctx, slices.DeleteFunc(probe.Layers(), func(l string) bool {
			return l != probe.None && !slices.Contains(layers, l) || probe.Unused(l, profile) && !cmd.Flags().Changed("layer")
		}))
		if err != nil {
			return err
		}
		return errors.Join(printColumns(columns, asJSON), brokenPromises(columns, cmd.Flags().Changed("layer")))
	})
	cmd.Flags().StringSliceVar(&layers, "layer", probe.Layers()[1:], "the layers and modes to try, besides the control")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func printColumns(columns []probe.Column, asJSON bool) error {
	if asJSON {
		return untrusted.PrintJSON(os.Stdout, columns)
	}
	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	row := func(label string, cell func(probe.Column) string) {
		for _, c := range columns {
			if c.Unavailable == "" {
				label += "\t" + cell(c)
			}
		}
		fmt.Fprintln(table, label)
	}
	row("", func(c probe.Column) string { return c.Layer })
	for _, vector := range probe.Vectors {
		row(vector, func(c probe.Column) string {
			if slices.Contains(c.Broken, vector) {
				return strings.ToUpper(c.Results[vector])
			}
			return c.Results[vector]
		})
	}
	row("start-up", func(c probe.Column) string { return fmt.Sprintf("%.0f ms", c.StartMillis) })
	err := table.Flush()
	for _, c := range columns {
		if reason, _, _ := strings.Cut(c.Unavailable, "\n"); reason != "" {
			terminal.Say("%s was not tried: %s", c.Layer, reason)
		}
	}
	return err
}

func brokenPromises(columns []probe.Column, allRequired bool) (err error) {
	tried := 0
	for _, c := range columns {
		switch {
		case len(c.Broken) > 0:
			err = errors.Join(err, fmt.Errorf("the layer %s does not keep its promise on: %s", c.Layer, strings.Join(c.Broken, ", ")))
		case c.Unavailable != "" && allRequired:
			err = errors.Join(err, fmt.Errorf("the layer %s is not available: see qubicle doctor", c.Layer))
		}
		if c.Unavailable == "" && c.Layer != probe.None {
			tried++
		}
	}
	if tried == 0 && err == nil {
		return errors.New("no layer is available: see qubicle doctor")
	}
	return err
}
