// Package version names this release.
package version

// Version is the version of the programs and of their packages.
const Version = "0.3.0"
