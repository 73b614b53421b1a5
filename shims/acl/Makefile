# Builds libhushnet_acl.so. On Debian or Ubuntu for Arm, install libarm-compute-dev first.
# For a library elsewhere, add its folders to CPPFLAGS (-I) and LDFLAGS (-L).
OUT ?= .
CXXFLAGS ?= -O2 -Wall -Wextra -Werror
LDLIBS ?= -larm_compute -larm_compute_core

$(OUT)/libhushnet_acl.so: shim.cpp hushnet_acl.h
	$(CXX) -std=c++17 -shared -fPIC $(CPPFLAGS) $(CXXFLAGS) $< $(LDFLAGS) $(LDLIBS) -o $@
