package standalone

import (
	"strings"
	"testing"
)

func TestAClaimWithTheLongestNameCanHaveAProject(t *testing.T) {
	claim, err := claimNamed(t.TempDir(), "default", strings.Repeat("a", 253))
	if err != nil {
		t.Fatal(err)
	}
	if err := claim.create(); err != nil {
		t.Fatal(err)
	}
	if err := claim.GiveTo("shop"); err != nil {
		t.Fatal(err)
	}
	if project, err := claim.Project(); project != "shop" || err != nil {
		t.Errorf("got %q, %v", project, err)
	}
}

func TestProjectNameHasAtMost128Letters(t *testing.T) {
	for length, valid := range map[int]bool{0: false, 1: true, 128: true, 129: false} {
		if _, err := ParseProject(strings.Repeat("é", length)); (err == nil) != valid {
			t.Errorf("a name of %d letters: %v", length, err)
		}
	}
}
