"""Tests cmake/CheckLayers.cmake on small made-up trees."""

import subprocess
import tempfile
import unittest
from pathlib import Path

SCRIPT = Path(__file__).resolve().parents[2] / "cmake/CheckLayers.cmake"


class Layers(unittest.TestCase):
    def expect(self, tree: dict[str, str], *faults: str) -> None:
        """`tree` gives the names that each file includes. There must be no other faults."""
        with tempfile.TemporaryDirectory() as root:
            for name, includes in tree.items():
                file = Path(root, name)
                file.parent.mkdir(parents=True, exist_ok=True)
                file.write_text("".join(f'#include "{each}"\n' for each in includes.split()))
            command = ["cmake", f"-DROOT={root}", "-P", str(SCRIPT)]
            ended = subprocess.run(command, capture_output=True, text=True)
        reported = ended.stderr.partition("CMake Error")[0].splitlines()
        self.assertEqual(len(reported), len(faults), ended.stderr)
        for line, fault in zip(reported, faults, strict=True):
            self.assertIn(fault, line)
        self.assertEqual(ended.returncode != 0, bool(faults), ended.stderr)

    def test_a_folder_includes_itself_and_what_comes_before(self) -> None:
        names = "vector unistd.h troupe/graph.hpp support/a.hpp graph/ir/a.hpp graph/passes/b.hpp"
        self.expect({"graph/passes/a.cpp": names})

    def test_the_order_holds_inside_a_top_folder_and_between_them(self) -> None:
        for file, header in (
            ("graph/ir/a.cpp", "graph/passes/a.hpp"),
            ("graph/ops/a.cpp", "graph/ops/math/a.hpp"),
            ("graph/passes/a.hpp", "kernels/a.hpp"),
            ("kernels/cuda/a.cu", "actors/nodes/a.hpp"),
            ("include/troupe/a.hpp", "support/a.hpp"),
        ):
            self.expect({file: header}, f"{file} may not include {header}, which comes later")

    def test_the_core_of_the_actors_includes_no_feature(self) -> None:
        for core in ("scheduler", "devices", "nodes", "model"):
            features = ("pipeline", "cluster/client", "imperative", "training")
            names = " ".join(f"actors/{each}/a.hpp" for each in features) + " troupe/pipeline.hpp"
            self.expect({f"actors/{core}/a.cpp": names}, *["comes later"] * 4, "a feature's")

    def test_support_includes_nothing_of_tensors(self) -> None:
        names = "troupe/error.hpp troupe/tensor.hpp messaging/tensor/a.hpp"
        self.expect({"support/a.cpp": names}, "troupe/tensor.hpp", "messaging/tensor/a.hpp")

    def test_programs_and_bindings_see_only_the_public_api(self) -> None:
        for folder in ("cli", "examples/plugin", "bindings/caf"):
            names = f"troupe/ops/math.hpp {folder}/b.hpp support/fail.hpp"
            self.expect({f"{folder}/a.cpp": names}, "support/fail.hpp, since it sees only include")

    def test_only_a_plugin_and_the_tests_look_inside_it(self) -> None:
        header = "kernels/cuda/a.hpp"
        self.expect({"kernels/cuda/ops/a.cpp": header, "tests/cuda/a.cpp": header})
        self.expect({"actors/model/a.cpp": header}, "inside a plugin")
        self.expect({"kernels/cuda/a.cpp": "graph/onnx/a.hpp"}, "inside a plugin")

    def test_a_library_stays_in_the_folders_that_use_it(self) -> None:
        self.expect({"actors/nodes/a.cpp": "caf/actor.hpp", "messaging/files/a.cpp": "zip.h"})
        self.expect({"graph/ir/a.cpp": "caf/actor.hpp zip.h"}, "caf/actor.hpp", "zip.h")
        public = {f"include/troupe/{name}.hpp": "caf/actor.hpp" for name in ("caf", "model")}
        self.expect(public, "model.hpp may not include caf/actor.hpp")

    def test_a_relative_path_is_no_way_round_the_table(self) -> None:
        names = "../passes/a.hpp graph/ir/../passes/a.hpp"
        self.expect({"graph/ir/a.cpp": names}, "no library", "not in the table")

    def test_a_folder_must_be_in_the_table(self) -> None:
        self.expect({"graph/ir/new/a.cpp": ""}, "graph/ir/new is not in the table")
        self.expect({"new/CMakeLists.txt": "", "new/a.cpp": ""}, "new is not in the table")

    def test_a_folder_has_at_most_twenty_modules(self) -> None:
        full = {f"cli/m{number}.{suffix}": "" for number in range(20) for suffix in ("cpp", "hpp")}
        self.expect(full | {f"include/troupe/m{number}.hpp": "" for number in range(21)})
        self.expect(full | {"cli/more.py": ""}, "cli has 21 modules")

    def test_sources_may_include_each_others_headers_but_headers_may_not(self) -> None:
        tree = {"cli/a.hpp": "cli/b.hpp cli/c.hpp", "cli/b.hpp": "cli/c.hpp"}
        self.expect(tree | {"cli/c.hpp": "", "cli/c.cpp": "cli/a.hpp"})
        self.expect(tree | {"cli/c.hpp": "cli/b.hpp"}, ": cli/b.hpp -> cli/c.hpp -> cli/b.hpp")


if __name__ == "__main__":
    unittest.main()
