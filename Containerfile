# scripts/image unpacks Debian's packages and cgtrace into root/, and builds this. It needs no base image.
FROM scratch
COPY root/ /
ENV PATH=/opt/cgtrace/bin:/usr/bin PYTHONPATH=/opt/cgtrace LANG=C.UTF-8
ENTRYPOINT ["cgtrace"]
