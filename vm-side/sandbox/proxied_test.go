package sandbox

import (
	"os"
	"slices"
	"testing"

	"qubicle/vm-side/git/gittest"
)

func TestSettingsThatProgramsAnnounceAreALastResort(t *testing.T) {
	for _, c := range []struct {
		redirected        bool
		trust, node, java string
	}{
		{true, "", "", "-Dmine"},
		{true, "/store", "", "-Djavax.net.ssl.trustStore=/store -Dmine"},
		{false, "", "1", "-Dproxy -Dmine"},
	} {
		t.Setenv(javaVariable, "-Dmine")
		t.Setenv("MINE", "0")
		t.Setenv("NODE", "")
		os.Unsetenv("NODE")
		gittest.Must(t, Proxied{Env: []string{"NODE=1", "MINE=1"}, JavaOptions: []string{"-Dproxy"}, JavaTrust: c.trust}.apply(c.redirected, false))
		if got := []string{os.Getenv("NODE"), os.Getenv(javaVariable), os.Getenv("MINE")}; !slices.Equal(got, []string{c.node, c.java, "0"}) {
			t.Errorf("%+v gives %q", c, got)
		}
	}
}

func TestTheTrustStoresOfAllVersionsAreFound(t *testing.T) {
	dir := t.TempDir()
	gittest.Shell(t, dir, `mkdir -p jvm/21/bin jvm/21/lib/security jvm/8/jre/lib/security manager/shims
touch jvm/21/bin/java jvm/8/jre/lib/security/cacerts system manager/shims/java; ln -s "$PWD/system" jvm/21/lib/security/cacerts; ln -s jvm/21/bin/java java`)
	if got := javaFolders(dir+"/java", ""); !slices.Equal(got, []string{dir + "/jvm/21/lib/security", dir + "/jvm/8/jre/lib/security"}) {
		t.Errorf("got %q", got)
	}
	if got := javaFolders(dir+"/java", dir+"/manager/shims/java"); got != nil {
		t.Errorf("a script that may start any JVM has the stores %q", got)
	}
}
