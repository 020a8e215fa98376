// Package version names this release.
package version

// Version is also what the packages are numbered by.
const Version = "0.1.0"
