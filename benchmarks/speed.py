"""Times the product's own training steps, searches and reward, on data of COCO's shape.

A step is 10 images of 5 captions, optimiser included. SCST draws 5 samples an image and a greedy baseline.
The models are untrained and never end a caption, so every search runs all 16 steps.
"""

import argparse
import json
import statistics
import tempfile
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
import workload
from lightning.pytorch.utilities import move_data_to_device

from captionplan.data.batch import Batch
from captionplan.data.batching import Batches
from captionplan.data.build import write_dataset
from captionplan.data.dataset import CaptionedImage, Dataset
from captionplan.data.inventory import Inventory
from captionplan.data.vocabulary import EOS
from captionplan.models.captions import Picture
from captionplan.models.catalogue import method_of
from captionplan.models.checkpoint import Checkpoint
from captionplan.models.compcap.composer import Composer, PhraseScorer, noun_phrase
from captionplan.models.method import Method
from captionplan.models.recipe import Recipe
from captionplan.models.request import UNSTEERED
from captionplan.models.search.beam import beam_search
from captionplan.models.stages.scst import CiderReward
from captionplan.models.stages.stage import Task
from captionplan.runtime.counting import Work
from captionplan.runtime.hardware import Precision, computing_in, default_device, resolved
from captionplan.training.recipes import load_recipe
from captionplan.vision.features import FeatureFile, write_features

Job = Callable[[], object]

IMAGES, DRAWN = 5000, 50  # the rest only fill the reward's tables


def make_dataset(folder: Path) -> Dataset:
    write_features(folder / "features.h5", workload.LABELLED, workload.images(DRAWN, workload.LABELLED))
    images = [CaptionedImage(i, "train", i % DRAWN, workload.captions(i)) for i in range(IMAGES)]
    images.append(CaptionedImage(IMAGES, "train", 0, workload.WORDS))
    write_dataset(folder, FeatureFile(folder / "features.h5"), images, min_count=1)
    dataset = Dataset.load(folder)
    assert len(dataset.vocabulary) == workload.VOCABULARY
    return dataset


@dataclass(frozen=True)
class Bench:
    dataset: Dataset
    precision: Precision
    device: torch.device
    images: int = 10  # in a step

    def batch(self, images: int) -> Batch:
        return move_data_to_device(
            Batches(self.dataset, None, workload.MAX_WORDS)[list(range(images))], self.device
        )

    def network(self, recipe: Recipe, inventory: Inventory | None = None) -> Any:
        torch.manual_seed(0)
        network: Any = method_of(recipe).build(
            self.dataset.features.kind, self.dataset.vocabulary.words, inventory
        )
        if inventory is None:
            network.writer.output.bias.data[EOS] = -30
        return network.to(self.device).eval()

    def step(self, recipe: Recipe, name: str, network: Any = None) -> Job:
        task = Task(self.dataset, workload.MAX_WORDS, recipe.decoding, self.precision)
        stage = method_of(recipe).stages[name](network or self.network(recipe), recipe.section(name), task)
        batch = self.batch(self.images)
        stage.to(self.device).on_train_epoch_start()
        optimizer, schedule = stage.optimizer, stage.schedule

        def job() -> None:
            optimizer.zero_grad()
            stage.training_step(batch).backward()
            optimizer.step()
            schedule.step()

        return job

    def beam(self, recipe: Recipe) -> Job:
        network, regions, words = self.network(recipe), self.batch(50).regions, workload.MAX_WORDS

        def job() -> object:
            with torch.no_grad(), computing_in(self.precision, self.device):
                return beam_search(network.stepper(network.encode(regions), words), recipe.decoding, words)

        return job

    def reward(self) -> Job:
        """Each image's references, with every fourth word another caption's, stand in for its 5 samples."""
        reward, batch = CiderReward(self.dataset), self.batch(50)
        words = batch.captions.words.clone()
        words[:, :6:4] = words.roll(7, 0)[:, 1:6:4]
        return lambda: reward(words.view(50, 5, -1), batch.images)

    def composer(self) -> Job:
        """The paper's search over 7 phrases an image. None is judged complete, so all are joined."""
        recipe, vocabulary, rng = (
            load_recipe("compcap-coco"),
            self.dataset.vocabulary,
            np.random.default_rng(0),
        )
        phrases, connectors = (list(map(tuple, rng.integers(4, 2000, (1000, n)).tolist())) for n in (2, 1))
        inventory = Inventory(phrases, connectors, 0)
        network, regions = self.network(recipe, inventory), self.batch(50).regions
        pools = [
            [noun_phrase(vocabulary.text(w), 0.5) for w in phrases[7 * i : 7 * i + 7]] for i in range(50)
        ]
        settings = replace(recipe.composer, complete_at=1)

        def job() -> object:
            with torch.no_grad(), computing_in(self.precision, self.device):
                judge = PhraseScorer(network, vocabulary, inventory, regions, settings.connectors)
                return Composer(judge, settings, recipe.decoding, recipe.data.max_words).compose(
                    pools, [""] * 50
                )

        return job

    @cached_property
    def word_plans(self) -> Method:
        """Its library and probe are fitted to the references, and its writer is untrained."""
        recipe = load_recipe("wordplan-coco-small", [f"data.max_words={workload.MAX_WORDS}"])
        recipe = replace(recipe, precision=self.precision)
        method, kind, vocabulary = method_of(recipe), self.dataset.features.kind, self.dataset.vocabulary
        network = self.network(recipe)
        task = Task(self.dataset, workload.MAX_WORDS, recipe.decoding, self.precision)
        method.stages["planner"](network, recipe.section("planner"), task)
        method.checkpoint = Checkpoint(
            "captioner", "", None, {}, {}, vocabulary, None, kind, {}, None, {}, {}, []
        )
        method.network = network.eval()
        return method.on(self.device)

    def planned_captions(self) -> Job:
        """16 plans an image, a beam of 2 for each, and the pick among those 32 captions."""
        model = self.word_plans
        model.network.eval()
        pictures = [Picture(image, self.dataset.stored(image)) for image in range(50)]

        def job() -> object:
            with model.computing():
                return model.caption(pictures, UNSTEERED)

        return job

    def jobs(self) -> dict[str, Callable[[], Job]]:
        plain, hsplan = load_recipe("transformer-coco"), load_recipe("hsplan-coco")
        return {
            "xe_step": lambda: self.step(plain, "captioner"),
            "scst_step": lambda: self.step(plain, "scst"),
            "beam3_batch50": lambda: self.beam(plain),
            "cider_250": self.reward,
            "hsplan_joint_step": lambda: self.step(hsplan, "joint"),
            "hsplan_scst_step": lambda: self.step(hsplan, "scst"),
            "hsplan_beam3_batch50": lambda: self.beam(hsplan),
            "compcap_compose_batch50": self.composer,
            "wordplan_xe_step": lambda: self.step(
                self.word_plans.recipe, "captioner", self.word_plans.network
            ),
            "wordplan_caption_batch50": self.planned_captions,
        }

    def milliseconds(self, job: Job) -> float:
        wait = torch.cuda.synchronize if self.device.type == "cuda" else lambda: None
        wait()
        started = time.perf_counter()
        job()
        wait()
        return 1000 * (time.perf_counter() - started)

    def waits(self, job: Job) -> int:
        """How often the host has to wait for a GPU."""
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            job()
            torch.cuda.set_sync_debug_mode("default")
        return sum("called a synchronizing" in str(warning.message) for warning in caught)

    def peak_gflops(self) -> float:
        """The best of several large products. On a CPU, oneDNN's can be far quicker than the default's."""
        dtype = torch.bfloat16 if resolved(self.precision, self.device) == "bf16" else torch.float32
        side = 8192 if self.device.type == "cuda" else 2048
        forms = [torch.randn(side, side, dtype=dtype, device=self.device)]
        if self.device.type == "cpu" and dtype == torch.float32 and torch.backends.mkldnn.is_available():
            forms.append(forms[0].to_mkldnn())
        times = [self.milliseconds(lambda a=a: torch.nn.functional.linear(a, a)) for a in forms * 6]
        return 2 * side**3 / min(times) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--precision", choices=["auto", "bf16", "fp32"], default="auto")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--images", type=int, default=10, help="in a step")
    parser.add_argument("jobs", nargs="*", help="by default, all of them")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        bench = Bench(make_dataset(Path(folder)), options.precision, default_device(), options.images)
        if unknown := set(options.jobs) - set(jobs := bench.jobs()):
            parser.error(f"there is no job {unknown.pop()}. Choose from {', '.join(jobs)}")
        peak, precision = bench.peak_gflops(), resolved(bench.precision, bench.device)
        device = (
            torch.cuda.get_device_name()
            if bench.device.type == "cuda"
            else f"{torch.get_num_threads()} CPU threads"
        )
        report: dict[str, Any] = {"device": device, "precision": precision, "matmul_peak_gflops": round(peak)}
        lines = [
            f"{device}, {precision}. The matmul peak is {peak:.0f} GFLOP/s.",
            f"{'job':<25}{'ms':>9}{'GFLOP':>8}  of peak",
        ]
        for name in options.jobs or jobs:
            job = jobs[name]()
            with Work() as counter:
                job()
            job()
            ms = statistics.median(bench.milliseconds(job) for _ in range(options.rounds))
            gflop = counter.flops / 1e9
            share = 1000 * gflop / ms / peak
            report |= {
                f"{name}_ms": round(ms, 2),
                f"{name}_gflop": round(gflop, 1),
                f"{name}_share_of_peak": round(share, 3),
            }
            lines.append(f"{name:<25}{ms:9.1f}" + (f"{gflop:8.0f}{share:9.0%}" if gflop else ""))
            if bench.device.type == "cuda":
                report[f"{name}_waits"] = waits = bench.waits(job)
                lines[-1] += f"{waits:6} waits"
    print(json.dumps(report, indent=1) if options.json else "\n".join(lines))


if __name__ == "__main__":
    main()
