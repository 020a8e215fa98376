// Package version names this release.
package version

// Version is the version of the programs and of their packages. As a variable, it stands once in each program.
var Version = "0.3.0"
